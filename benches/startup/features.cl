// One kernel per feature. Each writes 1,024 words to its first argument.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

typedef struct { char tag; int count; float scale; long big; } Settings;
constant uint primes[4] = {2, 3, 5, 7};
#define SLOT (get_global_id(0) - get_global_offset(0))

kernel void offsets(global uint *out) {
    out[SLOT] = get_global_id(0) * 3 + get_global_offset(0) * 5 + get_group_id(0) * 7
        + get_num_groups(0) * 11 + get_global_size(0) * 13 + get_work_dim();
}

kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void local_memory(global uint *out, local uint *given) {
    local uint own[64];
    const uint me = get_local_id(0);
    given[me] = SLOT * 3;
    own[me] = SLOT * 5;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[SLOT] = given[63 - me] + own[(me + 1) & 63];
}

kernel void constants(global uint *out, constant uint *given) {
    out[SLOT] = given[SLOT & 255] * primes[SLOT & 3];
}

kernel void structure(global uint *out, Settings settings) {
    out[SLOT] = settings.tag + settings.count * SLOT + (uint)(settings.scale * SLOT) + (settings.big >> 33);
}

kernel void image_and_sampler(global float *out, read_only image2d_t image, sampler_t sampler) {
    const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
    out[SLOT] = read_imagef(image, sampler, (float2)(SLOT * 0.013f, 0.4f)).y
        + read_imagef(image, nearest, (int2)(SLOT & 15, 3)).z + get_image_width(image);
}

kernel void atomics(global uint *out) {
    atomic_add(&out[SLOT & 7], SLOT);
    atomic_max(&out[8 + (SLOT & 3)], SLOT);
}

kernel void doubles(global uint *out) {
    const uint2 bits = as_uint2(sqrt((double)SLOT + 0.1) / 3.0 + sin((double)SLOT));
    out[SLOT] = bits.x ^ bits.y;
}

kernel void prints(global uint *out) {
    if (SLOT == 5) printf("%s %d %.2f\n", "printed", (int)get_global_id(0), 1.5f);
    out[SLOT] = SLOT;
}

// Long enough to time, and with enough live values to feel a limit on registers.
kernel void heavy(global float *out) {
    float x[32];
    for (int k = 0; k < 32; k++) x[k] = 0.001f * (SLOT + k);
    for (int round = 0; round < 20000; round++)
        for (int k = 0; k < 32; k++) x[k] = x[k] * 0.5f + x[(k + 1) & 31] * 0.4f + 0.01f * k;
    float sum = 0;
    for (int k = 0; k < 32; k++) sum += x[k] / (1.0f + SLOT);
    out[SLOT] = sum;
}
