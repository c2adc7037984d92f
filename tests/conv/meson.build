api_tests += {'conv': files('promises.c', 'refused.c')}
process_tests += {'conv': files('threads.c')}
