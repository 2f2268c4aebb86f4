// A product of `left(matrix, row, k)` and `right(matrix, k, column)`, by tiles. A workgroup has
// DOWN × ACROSS threads, each with 4 × 4 sums in registers. Together they bring DEPTH terms of their
// rows and columns into workgroup memory, and then each reads its own from there.
//
// Neighbours load along `k` where LEFT_ALONG_K or RIGHT_ALONG_K says that memory runs so. The
// terms are cut into `p.parts` runs, whose sums go to `conclude` apart.

const DEPTH = 16u;

var<workgroup> lefts: array<vec4<f32>, DEPTH * DOWN>;
var<workgroup> rights: array<vec4<f32>, DEPTH * ACROSS>;

// Past the last row or column they repeat it, and those sums are never stored.
fn four_lefts(matrix: u32, first: u32, k: u32) -> vec4<f32> {
    let rows = min(first + vec4(0u, 1u, 2u, 3u), vec4(p.m - 1u));
    return vec4(left(matrix, rows.x, k), left(matrix, rows.y, k), left(matrix, rows.z, k), left(matrix, rows.w, k));
}

fn four_rights(matrix: u32, k: u32, first: u32) -> vec4<f32> {
    let at = min(first + vec4(0u, 1u, 2u, 3u), vec4(p.n - 1u));
    return vec4(right(matrix, k, at.x), right(matrix, k, at.y), right(matrix, k, at.z), right(matrix, k, at.w));
}

@compute @workgroup_size(DOWN * ACROSS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    count_dispatch(id, lane);
    let group = group_index(id);
    if group >= p.groups {
        return;
    }
    let first_column = group % p.tiles_across * 4u * ACROSS;
    let first_row = group / p.tiles_across % p.tiles_down * 4u * DOWN;
    let stacked = group / p.tiles_across / p.tiles_down;
    let part = stacked % p.parts;
    let matrix = stacked / p.parts;
    let down = lane / ACROSS;
    let across = lane % ACROSS;
    let end = min(p.k, (part + 1u) * p.part_len);

    var sums = mat4x4<f32>();
    for (var base = part * p.part_len; base < end; base += DEPTH) {
        for (var slot = lane; slot < DEPTH * DOWN; slot += DOWN * ACROSS) {
            let k = select(slot / DOWN, slot % DEPTH, LEFT_ALONG_K);
            let quad = select(slot % DOWN, slot / DEPTH, LEFT_ALONG_K);
            let loaded = four_lefts(matrix, first_row + 4u * quad, min(base + k, end - 1u));
            lefts[k * DOWN + quad] = select(vec4(0.0), loaded, base + k < end);
        }
        for (var slot = lane; slot < DEPTH * ACROSS; slot += DOWN * ACROSS) {
            let k = select(slot / ACROSS, slot % DEPTH, RIGHT_ALONG_K);
            let quad = select(slot % ACROSS, slot / DEPTH, RIGHT_ALONG_K);
            let loaded = four_rights(matrix, min(base + k, end - 1u), first_column + 4u * quad);
            rights[k * ACROSS + quad] = select(vec4(0.0), loaded, base + k < end);
        }
        workgroupBarrier();
        for (var k = 0u; k < DEPTH; k++) {
            let a = lefts[k * DOWN + down];
            let b = rights[k * ACROSS + across];
            sums[0] = fma(a.xxxx, b, sums[0]);
            sums[1] = fma(a.yyyy, b, sums[1]);
            sums[2] = fma(a.zzzz, b, sums[2]);
            sums[3] = fma(a.wwww, b, sums[3]);
        }
        workgroupBarrier();
    }

    // Only this copy is indexed by a variable, which would keep the sums out of registers.
    var finished = sums;
    for (var i = 0u; i < 16u; i++) {
        let row = first_row + 4u * down + i / 4u;
        let column = first_column + 4u * across + i % 4u;
        if row < p.m && column < p.n {
            conclude(part, matrix, row, column, finished[i / 4u][i % 4u]);
        }
    }
}
