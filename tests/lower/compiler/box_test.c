/* The index arithmetic of fusion, against a point-by-point evaluation. */
#include "lower/compiler/fusion/box.h"
#include "tests/support/generator.h"

#include <criterion/criterion.h>

static int64_t place(int rank, const int64_t *dims, const int64_t *strides, int64_t position) {
    int64_t sum = 0;
    for (int axis = rank; axis-- > 0; position /= dims[axis])
        sum += position % dims[axis] * strides[axis];
    return sum;
}

static int64_t reach(const smi_domain *domain, const smi_access *access, int64_t point) {
    return access->offset + place(domain->rank, domain->extents, access->strides, point);
}

Test(box, a_composition_is_exact_or_refused) {
    test_generator generator = {7};
    int composed = 0;
    int split = 0;
    int wrong = 0;
    for (int trial = 0; trial < 50000; trial++) {
        smi_map map = {.rank = 3, .offset = test_below(&generator, 9)};
        smi_domain domain = {.rank = 2};
        smi_access access = {0};
        for (int axis = 0; axis < map.rank; axis++) {
            map.dims[axis] = 1 + test_below(&generator, 4);
            map.strides[axis] = test_below(&generator, 9) - 2;
        }
        int64_t span = 0;
        for (int axis = 0; axis < domain.rank; axis++) {
            domain.extents[axis] = 2 + test_below(&generator, 7);
            access.strides[axis] = test_below(&generator, 8) - 3;
            int64_t travel = access.strides[axis] * (domain.extents[axis] - 1);
            *(travel < 0 ? &access.offset : &span) += travel < 0 ? -travel : travel;
        }
        int64_t slack = map.dims[0] * map.dims[1] * map.dims[2] - access.offset - span;
        if (slack <= 0)
            continue;
        access.offset += test_below(&generator, slack);
        smi_composition result;
        if (!smi_compose(&domain, &access, &map, &result))
            continue;
        composed++;
        split += result.split_count > 0;
        for (int64_t point = 0; point < smi_domain_size(&domain); point++)
            wrong += reach(&result.domain, &result.access, point) !=
                     map.offset + place(3, map.dims, map.strides, reach(&domain, &access, point));
    }
    cr_expect_eq(wrong, 0);
    cr_expect(composed > 1000 && split > 100, "%d composed, %d split", composed, split);
}

Test(box, coverage_is_exact_only_for_a_bijection) {
    smi_domain domain = {3, {2, 5, 3}};
    smi_coverage reversed = smi_access_coverage(&domain, &(smi_access){1, {-1, 0, 2}}, 6);
    cr_expect(reversed.exact && reversed.invariant == 2);
    cr_expect_not(smi_access_coverage(&domain, &(smi_access){0, {1, 0, 1}}, 6).exact);
    cr_expect_not(smi_access_coverage(&domain, &(smi_access){0, {3, 0, 1}}, 7).exact);
}
