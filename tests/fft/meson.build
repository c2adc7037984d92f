api_tests += {'fft': files('promises.c')}
process_tests += {'fft': files('threads.c')}
