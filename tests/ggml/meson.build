# The plug-in under the real ggml. `./dev test ggml` builds that, gives the linker its folder, and
# runs this suite.

# The same plug-in, as if built from another release.
ggml_stranger = shared_module(
  'ggml-stranger',
  ggml_entry,
  c_args: ['-DSOURCE_VERSION="0.0.1"', '-DSOURCE_COMMIT=""'],
  build_by_default: false,
  kwargs: ggml_plug_in_recipe,
)
executable(
  'ggml-plug-in',
  'harness.c',
  'host.c',
  'nodes.c',
  'weights.c',
  c_args: [
    '-DPLUG_IN="@0@"'.format(ggml_plug_in.full_path()),
    '-DSTRANGER="@0@"'.format(ggml_stranger.full_path()),
  ],
  dependencies: [ggml_headers, dependency('criterion'), dependency('dl'), core_dependencies],
  link_args: ['-lggml', '-lggml-base'],
  link_depends: [ggml_plug_in, ggml_stranger],
  build_by_default: false,
)
