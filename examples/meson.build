# Each example checks its own result. The Python one is run by tests/python/test_examples.py.
foreach language : ['c', 'cpp']
  name = 'dense_layer_' + language
  example = executable(name, 'dense_layer.' + language, dependencies: mulacc_dep)
  test(name, example, suite: 'examples')
endforeach
