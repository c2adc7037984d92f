api_tests += {'signal': files('refused.c')}
