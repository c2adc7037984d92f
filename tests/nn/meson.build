api_tests += {'nn': files('refused.c')}
process_tests += {'nn': files('threads.c')}
