# The dense layers check their own results, and tests/examples runs the other examples.
foreach language : ['c', 'cpp']
  name = 'dense_layer_' + language
  example = executable(name, 'dense_layer.' + language, dependencies: mulacc_dep)
  test(name, example, suite: 'examples')
endforeach
test('gpu', executable('gpu', 'gpu.c', dependencies: mulacc_dep), suite: 'examples')
