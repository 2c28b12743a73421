@0xd3a5f0c47b9e6a21;
# The protocol between podsim's actors. protocol/messages.h has the same structs as C++ values, field for field.
#
# Messages to and from the coordinator cross processes on CAF's middleman. Those between a client and a worker, or two
# workers, cross on links. Each such channel keeps its order; no two channels are ordered with each other.
#
# A client numbers its own requests (tickets) and what they make (handles), with its id in the top 24 bits, so that it
# can use a result before anybody has answered. Zero means none. No number is ever reused.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("podsim::wire");

using Attachment = UInt32;
# Bytes that ride beside the message, by their place among its attachments. Each is named at most once.

struct Envelope {
  version @0 :UInt16;  # Stays the first field for ever. A peer with another version is refused.
  union {
    tick @1 :Tick;
    gone @2 :Gone;
    join @3 :Join;
    welcome @4 :Welcome;
    discover @5 :Discover;
    hostReport @6 :HostReport;
    discovered @7 :Discovered;
    hello @8 :Hello;
    ready @9 :Ready;
    refusal @10 :Refusal;
    heartbeat @11 :Heartbeat;
    linkDown @12 :LinkDown;
    shutDown @13 :ShutDown;
    spawn @14 :Spawn;
    evict @15 :Evict;
    finished @16 :Finished;
    acquire @17 :Acquire;
    granted @18 :Granted;
    endLease @19 :EndLease;
    activity @20 :Activity;
    askStatus @21 :AskStatus;
    status @22 :Status;
    warning @23 :Warning;
    defineProgram @24 :DefineProgram;
    defineVariable @25 :DefineVariable;
    submit @26 :Submit;
    cancel @27 :Cancel;
    errorSeen @28 :ErrorSeen;
    release @29 :Release;
    load @30 :Load;
    unload @31 :Unload;
    start @32 :Start;
    done @33 :Done;
    abort @34 :Abort;
    begin @35 :Begin;
    report @36 :Report;
    answer @37 :Answer;
    stop @38 :Stop;
    piece @39 :Piece;
    segment @40 :Segment;
    feedItem @41 :FeedItem;
    feedCredit @42 :FeedCredit;
    callHost @43 :CallHost;
    hostReply @44 :HostReply;
    timeline @45 :Timeline;
    probe @46 :Probe;
    probeReply @47 :ProbeReply;
    starved @48 :Starved;
    inject @49 :Inject;
    strike @50 :Strike;
    notice @51 :Notice;
    recover @52 :Recover;
    greeting @53 :Greeting;
  }
}

# ---- Values

enum ErrorCode {
  invalidArgument @0; notFound @1; alreadyExists @2; unimplemented @3; resourceExhausted @4; failedPrecondition @5;
  unavailable @6; deadlock @7; cancelled @8; dataLoss @9; internal @10;
}

enum DType {
  pred @0; s8 @1; s16 @2; s32 @3; s64 @4; u8 @5; u16 @6; u32 @7; u64 @8; f16 @9; bf16 @10; f32 @11; f64 @12; c64 @13;
  c128 @14; f8e5m2 @15; f8e4m3fn @16; f8e4m3 @17; f8e3m4 @18; f8e5m2fnuz @19; f8e4m3fnuz @20; f8e4m3b11fnuz @21;
  f8e8m0fnu @22; token @23;
}

enum VariableKind { mirrored @0; syncOnRead @1; sharded @2; }
enum MatmulPrecision { full @0; tpu @1; }
enum HostActivity { running @0; waiting @1; inBarrier @2; ended @3; }
enum FaultKind { kill @0; freeze @1; stall @2; cut @3; preempt @4; }

struct Shape {
  dtype @0 :DType;
  dims @1 :List(Int64);
}

struct Failure {
  code @0 :ErrorCode;
  message @1 :Text;
  origin @2 :UInt64;  # Equal for all the work that failed for one cause.
}

struct Value {
  bytes @0 :Attachment;
  shared @1 :Bool;  # Other cores of the process hold this very memory.
}

struct Settings {
  accelerator @0 :Text;
  shape @1 :Text;
  workers @2 :Int32;  # Worker i carries the hosts from i * hosts / workers on.
  inProcess @3 :Bool;  # The one worker shares the coordinator's process.
  hbmBytes @4 :UInt64;
  temporariesMustFit @5 :Bool;
  stallTimeoutMs @6 :Int64;  # Zero for none.
  joinTimeoutMs @7 :Int64;
  compileCacheEntries @8 :Int32;
}

# ---- Membership

struct Tick {
  # An actor to itself, at once or after a delay; and a worker to a core that has yielded, which then goes on.
  id @0 :UInt64;
}

struct Gone {}
# Made by the receiver's own process: the sender has died, or its connection has closed.

struct Join {
  # Worker to coordinator. Answered by Welcome, or by Refusal if the place is taken or does not exist.
  worker @0 :Int32;
  pid @1 :Int32;
  linkAddress @2 :Text;
}

struct Welcome {
  # Answered by Discovered.
  settings @0 :Settings;
}

struct Discover {}
# Worker to host. Answered by HostReport.

struct HostReport {
  host @0 :Int32;
  accelerator @1 :Text;  # The slice that it takes itself to be part of.
  coordinates @2 :List(Int32);  # Four numbers a core.
}

struct Discovered {
  # Worker to coordinator. A worker whose hosts do not fit the slice is refused; one that is late fails the pod's start.
  hosts @0 :List(HostReport);
}

struct Hello {
  # Client to coordinator. Answered by Ready once the mesh is whole, or by Refusal.
  pid @0 :Int32;
}

struct Peer {
  linkAddress @0 :Text;  # Empty while the worker is lost.
  incarnation @1 :UInt32;  # Grows each time that the worker is replaced.
}

struct Ready {
  # Coordinator to every client and worker, and again whenever a worker is lost or replaced.
  client @0 :Int32;  # The receiver's id.
  settings @1 :Settings;
  peers @2 :List(Peer);
}

struct Refusal {
  # The coordinator will hear no more from the receiver.
  failure @0 :Failure;
}

struct Heartbeat {}
# Worker to coordinator, once a second, from a thread that runs no kernels. Seven silent seconds mean a frozen worker.

struct LinkDown {
  # To the coordinator: the sender cannot reach this worker. Unless it is found dead first, the worker is evicted.
  worker @0 :Int32;
  incarnation @1 :UInt32;
}

struct ShutDown {}
# Client to coordinator, which refuses everybody from then on.

struct Spawn {
  # Coordinator to its own process: start this worker, if it is yours to start.
  worker @0 :Int32;
}

struct Evict {
  # Coordinator to its own process: make sure that this worker is dead.
  worker @0 :Int32;
}

# ---- Requests of clients

struct Finished {
  # Coordinator to client: the answer to any ticket that has no answer of its own, and to any that failed.
  ticket @0 :UInt64;
  failure @1 :Failure;
  linkMessages @2 :UInt64;  # How many messages workers sent the client for it. It is ready when they have all come.
}

struct Acquire {
  # Answered by Granted. The ticket becomes the lease's id.
  ticket @0 :UInt64;
  cores @1 :List(Int32);
  count @2 :Int32;  # If no cores are named: this many free ones.
  host @3 :Int32;  # If not negative: this host's cores, as its share of a job.
}

struct Granted {
  ticket @0 :UInt64;
  cores @1 :List(Int32);
}

struct EndLease {
  # Client to coordinator, and on to the workers, which drop all that the lease held.
  ticket @0 :UInt64;
  lease @1 :UInt64;
}

struct Activity {
  # What a host of a job is doing, so that a host that is late can be told from one that will never come.
  lease @0 :UInt64;
  activity @1 :HostActivity;
  awaited @2 :UInt64;  # The ticket that it waits for, if it is known.
  callSite @3 :Text;
}

struct AskStatus {
  # Answered by Status, within a second even if a worker is busy.
  ticket @0 :UInt64;
}

struct Status {
  ticket @0 :UInt64;
  pod @1 :PodStatus;
}

struct PodStatus {
  struct Worker {
    pid @0 :Int32;
    firstHost @1 :Int32;
    hostCount @2 :Int32;
    state @3 :Text;
    hbmUsedBytes @4 :UInt64;
    linkBytesSent @5 :UInt64;
    linkBytesReceived @6 :UInt64;
    compiles @7 :UInt64;
  }
  struct Lease {
    pid @0 :Int32;
    cores @1 :List(Int32);
  }
  struct Variable {
    name @0 :Text;
    shape @1 :Text;
    kind @2 :VariableKind;
    pid @3 :Int32;
  }
  struct Compile {
    program @0 :Text;
    callSite @1 :Text;
    change @2 :Text;
  }
  coordinatorPid @0 :Int32;
  workers @1 :List(Worker);
  leases @2 :List(Lease);
  variables @3 :List(Variable);
  stalls @4 :List(Text);
  launches @5 :UInt64;
  recoveries @6 :UInt64;
  cacheHits @7 :UInt64;
  cacheMisses @8 :UInt64;
  cacheEntries @9 :UInt64;
  recentCompiles @10 :List(Compile);
}

struct Warning {
  # To a client, for its user.
  text @0 :Text;
}

struct PlacedProgram {
  name @0 :Text;
  fingerprint @1 :Text;
  pieces @2 :List(Attachment);  # HLO text, and then its large constants.
  partitions @3 :Int32;
  cores @4 :List(Int32);  # Replica-major.
  precision @5 :MatmulPrecision;
}

struct DefineProgram {
  # Not answered. The coordinator keeps the program until the handle is released.
  handle @0 :UInt64;
  program @1 :PlacedProgram;
}

struct DefineVariable {
  # Not answered. The variable has no value until a launch updates it.
  handle @0 :UInt64;
  lease @1 :UInt64;
  name @2 :Text;
  shape @3 :Text;
  kind @4 :VariableKind;
}

enum LaunchKind {
  run @0;  # A program maps the arguments to the results.
  upload @1;  # The client sends each worker a Piece, which becomes the result.
  read @2;  # Each worker sends the client the argument, as a Piece.
  copy @3;  # The argument on the first core becomes the result on the second.
  measure @4;  # The worker sends the client a core's HBM limit, use and peak, as a Piece of three UInt64.
}

struct Argument {
  variable @0 :UInt64;  # The coordinator replaces it with the buffer that has its latest value.
  buffers @1 :List(UInt64);  # One that is on every core, or one for each core.
}

struct Result {
  buffer @0 :UInt64;
  variable @1 :UInt64;  # If set, the buffer becomes its value, and is the variable's to release.
}

struct Submit {
  # Client to coordinator: a launch, or one host's part of one. Answered by Finished once it has succeeded on every
  # core, and so has every launch that it depends on; or as soon as it fails anywhere.
  ticket @0 :UInt64;
  lease @1 :UInt64;
  kind @2 :LaunchKind;
  program @3 :UInt64;
  cores @4 :List(Int32);  # Unless the program names them.
  shape @5 :Shape;  # Of an upload or a copy.
  arguments @6 :List(Argument);
  results @7 :List(Result);
  steps @8 :Int64;
  outfeedCapacity @9 :Int32;
  traced @10 :Bool;
  callSite @11 :Text;
  firstStep @12 :UInt64;  # Its number in a longer run, from 1, which seeds `rng`. If zero, the launch id does.
  released @13 :List(UInt64);  # As a Release just after it would. The launch may overwrite such an argument.
}

struct Cancel {
  # Fails the launch, unless it has ended.
  ticket @0 :UInt64;
  failure @1 :Failure;
}

struct ErrorSeen {
  # The user has caught this failure. Variables that it kept from being updated may be used again.
  origin @0 :UInt64;
}

struct Release {
  # Client to coordinator, and for buffers on to the workers. Launches that were submitted before it still find them.
  handles @0 :List(UInt64);
}

# ---- Launches on workers

struct Load {
  # Coordinator to worker, once for each entry of the compile cache. A failure to compile fails the entry's launches.
  entry @0 :UInt64;
  program @1 :PlacedProgram;
}

struct Unload {
  entry @0 :UInt64;
}

struct Output {
  buffer @0 :UInt64;
  replaces @1 :UInt64;  # A variable's old value, which is no longer charged to HBM.
  variable @2 :Text;
}

struct Part {
  ticket @0 :UInt64;
  lease @1 :UInt64;
  host @2 :Int32;  # If not negative, the part covers only this host's cores.
  arguments @3 :List(List(UInt64));
  outputs @4 :List(Output);
}

struct Donation {
  parameter @0 :Int32;
  result @1 :Int32;
}

struct Start {
  # Coordinator to each worker that a launch spans, in one order for all of them. Answered by Done.
  launch @0 :UInt64;
  kind @1 :LaunchKind;
  entry @2 :UInt64;
  cores @3 :List(Int32);
  shape @4 :Shape;
  parts @5 :List(Part);
  steps @6 :Int64;
  carried @7 :List(Donation);  # From each step to the next.
  outfeedCapacity @8 :Int32;
  traced @9 :Bool;
  callSite @10 :Text;
  strikes @11 :List(Strike);  # Faults that strike when its turn comes.
  firstStep @12 :UInt64;
  released @13 :List(UInt64);  # As in Submit.
}

struct Tally {
  key @0 :UInt64;
  count @1 :UInt64;
}

struct Done {
  # Worker to coordinator. After a failure the worker keeps the launch's cores until Abort.
  launch @0 :UInt64;
  failure @1 :Failure;
  linkMessages @2 :List(Tally);  # By ticket.
  segmentsSent @3 :List(Tally);  # By worker.
}

struct Abort {
  # Coordinator to worker: stop the launch wherever it is. Not answered.
  launch @0 :UInt64;
  restored @1 :List(UInt64);  # Buffers that it will not replace after all.
}

struct CoreStart {
  core @0 :Int32;
  rank @1 :Int32;
  arguments @2 :List(Value);
}

struct Begin {
  # Worker to host, and host to each of its cores. Answered by Reports.
  launch @0 :UInt64;
  cores @1 :List(CoreStart);
}

struct Request {
  site @0 :UInt32;  # A collective, feed or host call, by its place in the compiled plan.
  visit @1 :UInt64;  # How often the core has been there before.
  operands @2 :List(Value);
}

enum CoreState { finished @0; waiting @1; yielded @2; }

struct Report {
  # Core to worker. Each request gets one Answer.
  launch @0 :UInt64;
  rank @1 :Int32;
  state @2 :CoreState;
  awaitedSite @3 :UInt32;
  answersSeen @4 :UInt64;  # A waiting core is truly idle only if it has seen every answer.
  requests @5 :List(Request);
  results @6 :List(Value);
  failure @7 :Failure;
  startNs @8 :Int64;  # In a traced launch, when the core ran.
  endNs @9 :Int64;
}

struct Answer {
  launch @0 :UInt64;
  site @1 :UInt32;
  visit @2 :UInt64;
  results @3 :List(Value);
}

struct Stop {
  # Worker to host, and host to its cores. A core drops the launch at its next pause.
  launch @0 :UInt64;
}

# ---- Tensors on links

struct Greeting {
  # The first message on a link, from whoever dialled it.
  worker @0 :Int32;  # Negative for a client.
  client @1 :Int32;
}

struct Piece {
  # An array on each of some cores. It may overtake its launch's Start, and is then kept for it.
  ticket @0 :UInt64;
  lease @1 :UInt64;
  cores @2 :List(Int32);
  which @3 :List(UInt32);  # For each core, its place in `values`: equal arrays cross once.
  values @4 :List(Attachment);  # An upload that is too short is filled up with zeros.
}

struct Share {
  site @0 :UInt32;
  group @1 :UInt32;
  visit @2 :UInt64;
  folded @3 :Bool;  # It is part of the reduction's result, rather than of its operands.
  places @4 :List(Int32);  # Where each set of values stands in the group.
  values @5 :List(Attachment);
}

struct Segment {
  # Worker to worker: what one process gives to a collective. For a launch that has ended, it is dropped.
  launch @0 :UInt64;
  share @1 :Share;
}

struct FeedItem {
  # Client to worker for a core's infeed, and worker to client for its outfeed. An item of the wrong shapes fails the
  # launch that takes it. A sender with too many items unanswered waits, which bounds the queue.
  ticket @0 :UInt64;
  lease @1 :UInt64;
  core @2 :Int32;
  shapes @3 :List(Shape);
  values @4 :List(Attachment);
}

struct FeedCredit {
  # Answers a FeedItem once it has been taken from the queue.
  ticket @0 :UInt64;
  lease @1 :UInt64;
  core @2 :Int32;
}

struct CallId {
  launch @0 :UInt64;
  rank @1 :Int32;
  site @2 :UInt32;
  visit @3 :UInt64;
}

struct CallHost {
  # Worker to client: a core's send or recv. Answered by HostReply, or by a Cancel of the launch.
  ticket @0 :UInt64;
  id @1 :CallId;
  core @2 :Int32;
  channel @3 :Int64;
  shapes @4 :List(Shape);
  values @5 :List(Attachment);
  expected @6 :List(Shape);
}

struct HostReply {
  id @0 :CallId;
  values @1 :List(Attachment);
}

struct Span {
  core @0 :Int32;
  name @1 :Text;
  source @2 :Text;
  startNs @3 :Int64;
  durationNs @4 :Int64;
  meeting @5 :UInt64;  # Equal on all cores for one execution of a collective. Zero for anything else.
}

struct Timeline {
  # Worker to client, as a traced launch ends.
  ticket @0 :UInt64;
  spans @1 :List(Span);
}

# ---- Finding deadlocks

struct Probe {
  # Coordinator to every worker, when some launch has not ended for a while. Answered by ProbeReply.
  wave @0 :UInt64;
}

enum Progress {
  queued @0;  # Behind another launch.
  busy @1;  # It will move on by itself.
  quiet @2;  # Each of its cores here has finished or waits.
  stalled @3;  # A host here has not started it.
}

enum WaitKind { collective @0; infeed @1; outfeed @2; }

struct Wait {
  site @0 :UInt32;
  kind @1 :WaitKind;
  label @2 :Text;
  cores @3 :List(Int32);
}

struct Meeting {
  # One execution of a collective by one group.
  site @0 :UInt32;
  group @1 :UInt32;
  visit @2 :UInt64;
  members @3 :List(Int32);
  arrived @4 :List(Int32);  # Of this worker's cores.
}

struct Standing {
  # A launch that is quiet everywhere, with every segment that was sent received, can never move by itself.
  launch @0 :UInt64;
  progress @1 :Progress;
  segmentsSent @2 :List(Tally);
  segmentsReceived @3 :List(Tally);
  waits @4 :List(Wait);
  meetings @5 :List(Meeting);
  stalledHosts @6 :List(Int32);
}

struct FeedTraffic {
  # Items and credits between one lease's client and one worker, as the worker counts them.
  lease @0 :UInt64;
  worker @1 :Int32;
  sent @2 :UInt64;
  received @3 :UInt64;
}

struct Counters {
  hbmUsedBytes @0 :UInt64;
  linkBytesSent @1 :UInt64;
  linkBytesReceived @2 :UInt64;
  compiles @3 :UInt64;
}

struct ProbeReply {
  wave @0 :UInt64;
  launches @1 :List(Standing);
  feeds @2 :List(FeedTraffic);
  counters @3 :Counters;
}

struct Starved {
  # Coordinator to client: only its feeds can move any of its launches. Only the client knows whether it still can feed
  # them, and it cancels the launch if not. It ignores this if its own counts differ, since a message is then under way.
  ticket @0 :UInt64;
  lease @1 :UInt64;
  submits @2 :UInt64;
  feeds @3 :List(FeedTraffic);
  wantsInfeed @4 :Bool;
  diagnosis @5 :Text;
}

# ---- Faults

struct Inject {
  # Client to coordinator. Answered by Finished once the fault is armed.
  ticket @0 :UInt64;
  strike @1 :Strike;
  step @2 :Int64;
}

struct Strike {
  # Coordinator to worker, and for a stall on to the host.
  kind @0 :FaultKind;
  host @1 :Int32;
  durationMs @2 :Int64;  # Negative for the default. A stall of zero ends a stall.
}

struct Notice {
  # Coordinator to every client: this host is about to be preempted.
  host @0 :Int32;
}

struct Recover {
  # Client to coordinator: replace lost workers, and end cuts and stalls. Answered by Finished once the mesh is whole.
  ticket @0 :UInt64;
}
