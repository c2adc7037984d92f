# libggml-mulacc.so. It links none of ggml's libraries, and takes their symbols from its host.
fs = import('fs')
ggml_folder = ''
foreach place : ['.', 'ggml', 'vendor/llama.cpp/ggml']
  candidate = meson.project_source_root() / fs.expanduser(get_option('ggml_source')) / place
  if fs.is_file(candidate / 'src/ggml-backend-impl.h')
    ggml_folder = candidate
  endif
endforeach
assert(
  ggml_folder != '',
  'ggml_source is "@0@", which is not the source of ggml, llama.cpp or llama-cpp-python'.format(get_option('ggml_source')),
)
# meson's own kind of include folder may not be an absolute path inside the project.
ggml_headers = declare_dependency(compile_args: ['-isystem' + ggml_folder / 'include', '-isystem' + ggml_folder / 'src'])

ggml_description = custom_target(
  output: 'ggml_source.h',
  command: [find_program('python3'), files('describe_ggml.py'), ggml_folder, '@OUTPUT@'],
  build_always_stale: true,
)

ggml_plug_in_parts = static_library(
  'ggml_parts',
  'attention.c',
  'backend.c',
  'device.c',
  'operand.c',
  'pages.c',
  'products.c',
  'rows.c',
  'team.c',
  'weights.c',
  dependencies: [ggml_headers, mulacc_dep],
  gnu_symbol_visibility: 'hidden',
  build_by_default: false,
)

ggml_entry = files('entry.c')
ggml_plug_in_recipe = {
  'dependencies': [ggml_headers, mulacc_dep, core_dependencies, dependency('dl')],
  'gnu_symbol_visibility': 'hidden',
  # ggml closes a library whose back end has registered itself. A preloaded one may find no ggml.
  'link_args': '-Wl,-z,nodelete,-z,lazy',
  'link_with': ggml_plug_in_parts,
}
ggml_plug_in = shared_module(
  'ggml-mulacc',
  ggml_entry,
  ggml_description,
  install: true,
  install_rpath: '$ORIGIN',
  kwargs: ggml_plug_in_recipe,
)
