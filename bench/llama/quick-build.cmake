# Included after llama.cpp's project(), to halve the time of its build. ggml, where the time of a
# run goes, keeps the flags of a release. Both sides of the comparison share what is lowered here.
function(lower_optimization)
  target_compile_options(llama PRIVATE -O1)
  # These parse arguments and chat templates, and download files.
  target_compile_options(llama-common PRIVATE -O0)
  target_compile_options(cpp-httplib PRIVATE -O0)
  target_compile_options(llama-bench-impl PRIVATE -O0)
endfunction()
cmake_language(DEFER CALL lower_optimization)
