# A pod may replace a worker that a sanitizer stopped, and its test then passes. So the presets have each process write
# its report to a file, and CTest fails if it finds any when the tests have run.
file(CONFIGURE OUTPUT CTestCustom.cmake @ONLY CONTENT [[
set(CTEST_CUSTOM_PRE_TEST "\"@PROJECT_SOURCE_DIR@/tests/support/sanitizer-reports.sh\" clear")
set(CTEST_CUSTOM_POST_TEST "\"@PROJECT_SOURCE_DIR@/tests/support/sanitizer-reports.sh\" check")
]])
