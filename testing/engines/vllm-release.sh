# Sourced after launch.sh: the vLLM release to test with, and how to install it.
version=${KVFENCE_VLLM_VERSION:-0.36.0}
venv="$tools/vllm-$version"

# With what it takes to build and test the plugin.
install_vllm() {
  install_packages "$venv" "vllm==$version" 'hatchling==1.*' 'pytest==9.*'
}
