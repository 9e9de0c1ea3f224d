# Sourced after launch.sh: the SGLang release to test with, and how to install it.
version=${KVFENCE_SGLANG_VERSION:-1.0.1}
venv="$tools/sglang-$version"

# These serve GPUs or other models. sglang_without_kernels.py stands in for the first.
unused_packages=(
  sglang-kernel sgl-deep-ep sgl-deep-gemm sgl-fa3 sgl-flash-mla
  flashinfer-python humming-kernels nvidia-mathdx nvshmem4py-cu13 torch-memory-saver
  sgl-deepseek-recipe tml-renderers
)
# The release that vLLM uses, which saves a second copy of several gigabytes.
shared_torch='torch==2.14.0'

# With what it takes to build and test the plugin.
install_sglang() {
  printf '%s\n' "${unused_packages[@]}" >"$scratch/excludes.txt"
  echo "$shared_torch" >"$scratch/overrides.txt"
  install_packages "$venv" "sglang==$version" 'hatchling==1.*' 'pytest==9.*' \
    --excludes "$scratch/excludes.txt" --overrides "$scratch/overrides.txt"
}

# Without SGLANG_HOST_IP, SGLang finds its own address by opening a socket to a public DNS server.
# SGLang wants a list of cores for each rank, though only its kernels would bind threads to them.
on_cpu=(SGLANG_USE_CPU_ENGINE=1 SGLANG_HOST_IP=127.0.0.1 SGLANG_CPU_OMP_THREADS_BIND='0|0|0|0')
