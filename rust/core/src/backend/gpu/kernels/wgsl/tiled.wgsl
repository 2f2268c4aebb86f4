// A product by tiles. A workgroup has 16 × 16 threads, each with LEFT_SUMS × RIGHT_SUMS sums in
// registers. In each step they bring DEPTH terms of their rows and columns into workgroup memory, and
// `accumulate` then reads each thread's own from there.
//
// That memory has two halves, so the loads of the next step are under way during the arithmetic, and a
// step takes one barrier. The terms are cut into runs, of which a pass takes `p.parts` from
// `p.first_part` on. Their sums go to `conclude` apart.

fn run(group: u32, lane: u32) {
    let first_column = group % p.tiles_across * RIGHT_LINES;
    let first_row = group / p.tiles_across % p.tiles_down * LEFT_LINES;
    let stacked = group / p.tiles_across / p.tiles_down;
    let part = stacked % p.parts;
    let matrix = stacked / p.parts;
    let extents = terms(matrix);
    let first = (p.first_part + part) * p.part_len;
    let end = min(extents.x * extents.y * extents.z, first + p.part_len);
    let by = digits(DEPTH, extents);

    left_begin(lane, matrix, first_row, p.m, first, extents);
    right_begin(lane, matrix, first_column, p.n, first, extents);
    left_fetch(lane, first, end, by, extents);
    right_fetch(lane, first, end, by, extents);
    var offset = 0u;
    for (var base = first; base < end; base += DEPTH) {
        left_publish(lane, offset);
        right_publish(lane, offset);
        workgroupBarrier();
        left_fetch(lane, base + DEPTH, end, by, extents);
        right_fetch(lane, base + DEPTH, end, by, extents);
        for (var k = 0u; k < DEPTH; k++) {
            accumulate(offset + left_slot(lane / 16u, k), offset + right_slot(lane % 16u, k));
        }
        offset = HALF - offset;
    }

    // Only this copy is indexed by a variable, which would keep the sums out of registers.
    var finished = sums;
    for (var i = 0u; i < LEFT_SUMS * RIGHT_SUMS; i++) {
        let row = first_row + i / RIGHT_SUMS * 16u + lane / 16u;
        let column = first_column + i % RIGHT_SUMS * 16u + lane % 16u;
        if row < p.m && column < p.n {
            conclude(part, matrix, row, column, finished[i]);
        }
    }
}
