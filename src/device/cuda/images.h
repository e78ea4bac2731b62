/* The compiled kernels, which the build embeds (cmake/cuda.cmake). */
#pragma once

struct cuda_images {
    const char *const *fatbins; /* one for each .cu file, then NULL; a build without kernels has one empty string */
    const int *architectures;   /* with machine code, as in 86 for sm_86; then 0 */
    int ptx_architecture;       /* the driver can compile for this one and all later ones; 0 without kernels */
    int toolkit_major;          /* the CUDA version that the driver must support */
};

extern const struct cuda_images cuda_images;
