api_tests += {'gpu': files('test_backend.c')}
