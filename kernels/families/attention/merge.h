// Merges the parts that an earlier launch left. It has that launch's grid, and a tile's parts share out its rows.

#include "task.h"

GRAL_KERNEL(merge, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(float, lse), GRAL_BUFFER(float, partials),
                        GRAL_BUFFER(const u8, lengths), GRAL_BUFFER(const float, sinks), GRAL_BUFFER(const u8, plan),
                        GRAL_BUFFER(u32, fault), Attention op, Schedule schedule) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(float, lse);
    GRAL_BIND(float, partials);
    GRAL_BIND(const u8, lengths);
    GRAL_BIND(const float, sinks);
    GRAL_BIND(const u8, plan);
    GRAL_BIND(u32, fault);
    Tensors t = {0};
    t.y = y, t.lse = lse, t.partials = partials, t.lengths = lengths, t.sinks = sinks, t.plan = plan, t.fault = fault;
    Task task = find_task(&t, &op, &schedule, (Index)flat_group());
    if (task.parts > 1) merge_parts(&t, &op, &schedule, &task, schedule.slab, (u32)task.part, (u32)task.parts);
}
