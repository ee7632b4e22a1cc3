// A launch costs a GPU as much as a small job does. So one launch takes several jobs, each with its buffers in a slot.
// The groups take the jobs in order, and `ends` tells after which group each is done.

#define SLOTS(type, name) \
    type *name##0, type *name##1, type *name##2, type *name##3, type *name##4, type *name##5, type *name##6, \
    type *name##7
#define IN_SLOT(name, slot) \
    ((slot) < 4 ? (slot) < 2 ? (slot) < 1 ? name##0 : name##1 : (slot) < 3 ? name##2 : name##3 \
                : (slot) < 6 ? (slot) < 5 ? name##4 : name##5 : (slot) < 7 ? name##6 : name##7)

// `group` is the group's number among those of the job.
typedef struct { int slot; uint group; } Share;

INLINE Share own_share(global const uint *restrict ends) {
    uint group = get_group_id(0);
    int slot = 0;
    while (group >= ends[slot]) slot++;
    return (Share){slot, slot ? group - ends[slot - 1] : group};
}
