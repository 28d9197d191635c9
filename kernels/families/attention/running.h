// The running softmax of the kernels on tensor cores, over scores that stay in the registers of their fragments.

#include "task.h"
#include "mma/fragment.h"

// Of the rows that a lane has in one fragment's height.
struct Running {
    // A row's factor is positive, so its greatest score is found, and kept, before that is applied.
    float factors[FRAGMENT_ROWS], tops[FRAGMENT_ROWS], totals[FRAGMENT_ROWS];

#define METHOD __device__ __attribute__((always_inline))
#define FOR_EACH_OWN_ROW GRAL_UNROLL for (u32 own = 0; own < FRAGMENT_ROWS; own++)
#define FOR_EACH_OWN_VALUE(count) \
    GRAL_UNROLL for (u32 n = 0; n < (count); n++) GRAL_UNROLL for (u32 i = 0; i < FRAGMENT_COLUMNS; i++)

    // The fragment starts at row `first_row` of the tile.
    METHOD void start(const Tensors& t, const Attention& op, const Task& task, u32 first_row) {
        FOR_EACH_OWN_ROW {
            const Row row = row_of(&op, &task, first_row + fragment_row(own));
            factors[own] = t.factors ? t.factors[number_of_row(&op, &task, row)] : op.factor;
            tops[own] = LOWEST, totals[own] = 0;
        }
    }

    // A cap or a mask needs the factor applied first. This is what is left of it.
    METHOD float unit(const Tensors& t, const Attention& op, u32 own) const {
        return op.cap != 0 || t.mask ? 1.0f : factors[own];
    }

    // Turns the scores of the keys from `first` on into weights, and gives what the earlier sums must be multiplied by.
    template <bool TAKES_MASKS, u32 COUNT>
    METHOD void add(const Tensors& t, const Attention& op, const Task& task, u32 first_row, Index first,
                    Fragment (&scores)[COUNT], float* fades) {
        if (op.cap != 0) FOR_EACH_OWN_ROW {
            FOR_EACH_OWN_VALUE(COUNT) scores[n].at(own, i) = soft_cap(scores[n].at(own, i) * factors[own], op.cap);
        }
        if (TAKES_MASKS && t.mask) FOR_EACH_OWN_ROW {
            const Row row = row_of(&op, &task, first_row + fragment_row(own));
            FOR_EACH_OWN_VALUE(COUNT) {
                const Index key = GRAL_MIN(first + (Index)(FRAGMENT_WIDTH * n + fragment_column(i)), task.keys.end - 1);
                scores[n].at(own, i) *= op.cap != 0 ? 1.0f : factors[own];
                scores[n].at(own, i) += mask_of(&t, &op, task.sequence, row.token, row.head, key);
            }
        }
        if (first < task.common.begin || first + (Index)(FRAGMENT_WIDTH * COUNT) > task.common.end) FOR_EACH_OWN_ROW {
            const Keys keys = keys_of_row(&op, &task, row_of(&op, &task, first_row + fragment_row(own)));
            const u32 seen = GRAL_MAX(keys.end - keys.begin, 0), from = first - keys.begin + fragment_column(0);
            FOR_EACH_OWN_VALUE(COUNT) if (from + FRAGMENT_WIDTH * n + i >= seen) scores[n].at(own, i) = -GRAL_INFINITY;
        }

        float slopes[FRAGMENT_ROWS], offsets[FRAGMENT_ROWS];
        bool is_huge = false;
        FOR_EACH_OWN_ROW {
            float highest[FRAGMENT_COLUMNS];
            FOR_EACH_OWN_VALUE(COUNT) highest[i] = fmaxf(n ? highest[i] : tops[own], scores[n].at(own, i));
            GRAL_UNROLL for (u32 i = 1; i < FRAGMENT_COLUMNS; i++) highest[0] = fmaxf(highest[0], highest[i]);
            const float top = along_row(highest[0], [](float a, float b) { return fmaxf(a, b); });
            slopes[own] = unit(t, op, own) * GRAL_LOG2_E;
            fades[own] = gral_fast_exp2((tops[own] - top) * slopes[own]);
            tops[own] = top, offsets[own] = top * slopes[own];
            is_huge |= !(fabsf(offsets[own]) < 1024);
        }
        // One multiply-add a score takes the top away, unless the rounding of its product would matter.
        if (is_huge) FOR_EACH_OWN_ROW {
            FOR_EACH_OWN_VALUE(COUNT) scores[n].at(own, i) -= tops[own];
            offsets[own] = 0;
        }
        FOR_EACH_OWN_ROW {
            float total = 0;
            FOR_EACH_OWN_VALUE(COUNT) {
                total += scores[n].at(own, i) = gral_fast_exp2(fmaf(scores[n].at(own, i), slopes[own], -offsets[own]));
            }
            totals[own] = fmaf(totals[own], fades[own], total);
        }
    }

    // A row's greatest score and the sum of its weights, in every lane that has a part of it.
    METHOD Partial result(const Tensors& t, const Attention& op, u32 own) const {
        const float total = along_row(totals[own], [](float a, float b) { return a + b; });
        return {{}, total == 0 ? LOWEST : tops[own] * unit(t, op, own), total};
    }

    // Writes rows of sums, whose fragments lie side by side from `column` on, to y or as the result of a part.
    template <u32 COUNT>
    METHOD void finish(const Tensors& t, const Attention& op, const Schedule& schedule, const Task& task, u32 first_row,
                       Fragment (&sums)[COUNT], u32 column = 0) const {
        FOR_EACH_OWN_ROW {
            const Index number = first_row + fragment_row(own);
            const Row row = row_of(&op, &task, number);
            const Partial all = result(t, op, own);
            const u32 columns = number < task.rows ? (u32)op.v_dim - GRAL_MIN(column, (u32)op.v_dim) : 0;
            const bool leads = columns && column + fragment_column(0) == 0;
            if (task.parts > 1) {
                float* partial = partial_of(&t, &schedule, &task, task.part, number);
                store_row<GRAL_F32>((u8*)(partial + column), sums, own, columns);
                if (leads) partial[schedule.slab] = all.top, partial[schedule.slab + 1] = all.total;
                continue;
            }
            const Closing closing = close_row(&t, &op, row.head, all.top, all.total);
            if (leads && t.lse) t.lse[number_of_row(&op, &task, row)] = closing.lse;
#ifdef GRAL_CUDA
            FOR_EACH_OWN_VALUE(COUNT) sums[n].at(own, i) = all.total == 0 ? 0.0f : sums[n].at(own, i) * closing.scale;
#define STORE_CLOSED(type) store_row<type>(y, sums, own, columns)
#else
            // AMD's compiler would keep the sums beside their scaled copies, and spill those of the widest heads.
            auto closed = [&](float sum) { return all.total == 0 ? 0.0f : sum * closing.scale; };
#define STORE_CLOSED(type) store_row<type>(y, sums, own, columns, closed)
#endif
            u8* y = t.y + (offset_of_row(op.y, &task, row) + column) * GRAL_SIZE(op.y_type);
            if (op.y_type == GRAL_F32) STORE_CLOSED(GRAL_F32);
            else if (CACHE == GRAL_F8E4M3 && op.y_type == GRAL_BF16) STORE_CLOSED(GRAL_BF16);
            else STORE_CLOSED(MMA_TYPE);
        }
    }
};

template <u32 COUNT> GRAL_FN void fade_sums(Fragment (&sums)[COUNT], const float* fades) {
    FOR_EACH_OWN_ROW FOR_EACH_OWN_VALUE(COUNT) sums[n].at(own, i) *= fades[own];
}
