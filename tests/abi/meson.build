# Each folder holds a released version's headers, its ABI, and a program written for it.
foreach release : ['1.0']
  foreach headers, include : {'frozen': include_directories(release), 'current': public_include}
    name = 'client-@0@-@1@'.format(release, headers)
    client = executable(name, release / 'client.c', include_directories: include, link_with: libmulacc, implicit_include_directories: false)
    test(name, client, suite: 'abi')
  endforeach
endforeach

# The baseline and the promised size are those of GCC's optimised build.
if cc.get_id() == 'gcc' and get_option('b_sanitize') == 'none'
  test('abi', find_program('python3'), args: [files('check.py'), libmulacc], suite: 'abi', timeout: 300)
endif

subdir('headers')
