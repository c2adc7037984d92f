# The libFuzzer target. Clang compiles it and the core, whose coverage guides the search. The
# kernels are the build's own sanitized ones, since compiling those again would take minutes.
fuzz_sources = files(
  'blocks.c',
  'call.c',
  'conv.c',
  'convert.c',
  'fft.c',
  'gemm.c',
  'input.c',
  'main.c',
  'memory.c',
  'nn.c',
  'operand.c',
  'runtime.c',
  'signal.c',
  'sums.c',
  'training.c',
)
fuzz_flags = ['-fwrapv'] # huge sizes may wrap on their way into a descriptor

# Only so that the linter finds the sources in every build.
static_library(
  'fuzz',
  fuzz_sources,
  c_args: fuzz_flags,
  include_directories: private_include,
  build_by_default: false,
)

if get_option('b_sanitize') != 'address,undefined'
  subdir_done()
endif

clang = [find_program('clang'), '-fsanitize=address,undefined']
compile = ['-std=c11', '-O1', '-gline-tables-only', '-D_GNU_SOURCE', '-ffp-contract=off']
compile += ['-fno-sanitize-recover=all', '-fno-omit-frame-pointer'] + compact_if_sanitized
foreach folder : ['include', 'src']
  compile += '-I' + meson.project_source_root() / folder
endforeach
compile += '-I' + meson.project_build_root() / 'src'
# Inputs hold choices rather than values, so tracing comparisons would only cost time.
guided = ['-fsanitize=fuzzer-no-link', '-fno-sanitize-coverage=trace-cmp']

objects = []
foreach part : [[core_sources, guided], [fuzz_sources, fuzz_flags]]
  foreach source : part[0]
    objects += custom_target(
      input: source,
      output: '@0@-@BASENAME@.o'.format(objects.length()),
      depfile: '@0@.d'.format(objects.length()),
      command: [clang, compile, part[1], '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    )
  endforeach
endforeach

fuzzer = custom_target(
  input: [objects, kernels],
  output: 'mulacc-fuzz',
  command: [clang, '-fsanitize=fuzzer', '-Wl,--wrap=aligned_alloc,--wrap=mla_run_on_own_pool', '-Wl,--start-group', '@INPUT@', '-Wl,--end-group', '-o', '@OUTPUT@'],
  build_by_default: true,
)
test('fuzz', find_program('python3'), args: [files('seeded.py'), fuzzer], suite: 'fuzz', timeout: 300)
