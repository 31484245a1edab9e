/* Split-KV paged attention on host memory, behind the 25-argument interface that pa_highperf drives.
 * It writes every partial result through the workspaces that it is handed, and trusts their sizes. */
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { BATCH, HEADS, DIM, PAGE = 4, WIDTH, SCALE, KV_HEADS, KEY = 16, SPLIT_LEN = 23, SPLITS, HEADER = 44, ENTRY = 17 };

static float widen(uint16_t code, int bfloat) {
    if (bfloat) {
        union { uint32_t bits; float value; } wide = {(uint32_t)code << 16};
        return wide.value;
    }
    int exponent = code >> 10 & 31, fraction = code & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                : ldexpf(exponent ? fraction + 1024 : fraction, (exponent ? exponent : 1) - 25);
    return code >> 15 ? -size : size;
}

static uint16_t narrow(float value, int bfloat) {
    union { float value; uint32_t bits; } wide = {value};
    if (bfloat)
        return (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;
    int exponent;
    frexpf(fmaxf(fabsf(value), 0x1p-14f), &exponent);
    return (wide.bits >> 16 & 0x8000) | (((exponent + 13) << 10) + (int)rintf(ldexpf(fabsf(value), 11 - exponent)));
}

void call_kernel(uint32_t block_dim, void *stream, const uint16_t *q, const uint16_t *k, const uint16_t *v,
                 const int32_t *table, void *mask, void *deq1, void *off1, void *deq2, void *off2, void *razor,
                 void *scale_in, void *log_n, void *eye, uint16_t *out, float *s, void *p, void *o_tmp, float *go,
                 float *o_core, float *l, void *k16, void *v16, const int32_t *t) {
    int bfloat = t[KEY] & 1, dim = t[DIM], splits = t[SPLITS];
    float scale;
    memcpy(&scale, t + SCALE, sizeof scale);
    for (int64_t head = 0; head < (int64_t)t[BATCH] * t[HEADS]; head++) {
        int b = head / t[HEADS], kv_head = head % t[HEADS] / (t[HEADS] / t[KV_HEADS]);
        int length = t[HEADER + b * ENTRY + 1];
        float only_lse, top_lse = -INFINITY, total = 0;
        float *lses = splits > 1 ? l + head * splits : &only_lse, *parts = splits > 1 ? o_core + head * splits * dim : go;
        for (int split = 0; split < splits; split++) {
            int first = split * t[SPLIT_LEN], count = fmin(t[SPLIT_LEN], length - first);
            float top = -INFINITY, sum = 0, *part = parts + split * dim;
#define ROW(j) (((int64_t)table[b * t[WIDTH] + (first + j) / t[PAGE]] * t[PAGE] + (first + j) % t[PAGE]) * t[KV_HEADS] + kv_head) * dim
            for (int j = 0; j < count; j++) {
                float dot = 0;
                for (int d = 0; d < dim; d++)
                    dot += widen(q[head * dim + d], bfloat) * widen(k[ROW(j) + d], bfloat);
                top = fmaxf(top, s[j] = dot * scale);
            }
            for (int j = 0; j < count; j++)
                sum += s[j] = expf(s[j] - top);
            memset(part, 0, dim * sizeof *part);
            for (int j = 0; j < count; j++)
                for (int d = 0; d < dim; d++)
                    part[d] += s[j] / sum * widen(v[ROW(j) + d], bfloat);
            top_lse = fmaxf(top_lse, lses[split] = top + logf(sum));
        }
        for (int split = 0; length && split < splits; split++)
            total += expf(lses[split] - top_lse);
        for (int d = 0; d < dim; d++) {
            float value = 0;
            for (int split = 0; length && split < splits; split++)
                value += expf(lses[split] - top_lse) / total * parts[split * dim + d];
            out[head * dim + d] = narrow(value, bfloat);
        }
    }
}
