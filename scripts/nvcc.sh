# Finds a CUDA compiler that suits this machine's cards and driver, or installs one. For scripts/build.

cuda13_wheels=(nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-cuda-runtime==13.0.96)
cuda12_conda_package=cuda-nvcc-impl=12.9.86

# One line for each card, as in "12.0, 580.65.06"; nothing without a working driver.
list_cards() {
    nvidia-smi --query-gpu=compute_cap,driver_version --format=csv,noheader 2>/dev/null | grep -E '^[0-9]+\.[0-9],' || true
}

list_installed_nvccs() {
    local nvcc
    for nvcc in "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" $(type -ap nvcc) /usr/local/cuda-*/bin/nvcc; do
        [[ ! -x $nvcc ]] || echo "$nvcc"
    done
}

# Cards after sm_120 get its build, whose PTX their driver compiles.
architectures_of() {
    awk -F'[.,]' '{ sm = $1 * 10 + $2 } sm >= 75 { print (sm > 120 ? 120 : sm) }' <<<"$1" | sort -nu | paste -sd';'
}

newest_cuda_of() {
    awk -F'[.,]' 'NR == 1 { print ($3 >= 580 ? 13 : $3 >= 525 ? 12 : 11) }' <<<"$1"
}

# is_fit NVCC ARCHITECTURE NEWEST_CUDA. The trial also shows whether nvcc accepts the host's compiler.
is_fit() (
    trial=$(mktemp -d)
    trap 'rm -r "$trial"' EXIT
    [[ $("$1" --version 2>/dev/null) =~ release\ ([0-9]+) ]] &&
        ((BASH_REMATCH[1] >= 12 && BASH_REMATCH[1] <= $3)) &&
        "$1" -arch="sm_$2" --cubin -x cu -o "$trial/empty.cubin" /dev/null &>/dev/null
)

# find_nvcc ARCHITECTURE NEWEST_CUDA
find_nvcc() {
    local nvcc
    while read -r nvcc; do
        is_fit "$nvcc" "$1" "$2" && echo "$nvcc" && return
    done < <(list_installed_nvccs)
    return 1
}

install_cuda13() {
    require python3-pip python3 -m pip --version
    install_missing
    say "Installing NVIDIA's CUDA 13 compiler into $1"
    quietly python3 -m pip install --no-deps --upgrade --target "$1" "${cuda13_wheels[@]}"
}

# NVIDIA's wheels of CUDA 12 hold no nvcc.
install_cuda12() {
    local conda
    if ! conda=$(type -p micromamba || type -p mamba || type -p conda); then
        say "The NVIDIA driver is too old for CUDA 13. Update it to 580 or later, or install CUDA 12 or micromamba."
        return 1
    fi
    say "Installing NVIDIA's CUDA 12 compiler into $1"
    quietly "$conda" create --yes --prefix "$1" --override-channels --channel conda-forge "$cuda12_conda_package"
}

# install_nvcc ARCHITECTURE NEWEST_CUDA BUILD_FOLDER
install_nvcc() {
    local folder=$3/cuda-$2 nvcc
    case $2 in
    13) nvcc=$folder/nvidia/cu13/bin/nvcc && { [[ -x $nvcc ]] || install_cuda13 "$folder"; } ;;
    12) nvcc=$folder/bin/nvcc && { [[ -x $nvcc ]] || install_cuda12 "$folder"; } ;;
    *) say "The NVIDIA driver is too old. Update it to 580 or later." && false ;;
    esac || return
    is_fit "$nvcc" "$1" "$2" || { say "$nvcc cannot compile for sm_$1 with this system's g++" && return 1; }
    echo "$nvcc"
}

# choose_cuda CARDS BUILD_FOLDER: sets cuda_options for CMake. Fails if it leaves a card without kernels.
choose_cuda() {
    local architectures newest nvcc
    cuda_options=(-DSTRATA_CUDA_ARCHS=off)
    if [[ $1 ]]; then
        architectures=$(architectures_of "$1")
        newest=$(newest_cuda_of "$1")
        [[ $architectures ]] || { say "Strata needs an RTX 20 card or a later one." && return; }
        nvcc=$(find_nvcc "${architectures##*;}" "$newest" || install_nvcc "${architectures##*;}" "$newest" "$2") || return
    else
        architectures=all
        nvcc=$(find_nvcc 120 99 || find_nvcc 80 99) || return 0
    fi
    cuda_options=(-DSTRATA_CUDA_ARCHS="$architectures" -DSTRATA_NVCC="$nvcc")
}
