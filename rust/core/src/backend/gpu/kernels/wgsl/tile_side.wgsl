// One factor of a tile, on its way through registers into workgroup memory. Its lines are the tile's
// rows, or its columns. Each thread makes SIDE_LOADS loads of SIDE_WIDTH neighbours in each step.

const SIDE_LINES = 16u * SIDE_SUMS;
const SIDE_LOADS = (SIDE_LINES * DEPTH / SIDE_WIDTH + 255u) / 256u;

var<private> side_lines: array<vec4<u32>, SIDE_LOADS>;
var<private> side_terms: array<vec3<u32>, SIDE_LOADS>;
var<private> side_loaded: array<vec4<f32>, SIDE_LOADS>;

// The line and the term of a load. Neighbouring threads follow the direction of memory.
fn side_place(lane: u32, load: u32) -> vec2<u32> {
    let at = (lane + 256u * load) * SIDE_WIDTH;
    return select(vec2(at % SIDE_LINES, at / SIDE_LINES), vec2(at / DEPTH, at % DEPTH), SIDE_ALONG_K);
}

fn side_is_in_tile(place: vec2<u32>) -> bool {
    return place.x < SIDE_LINES && place.y < DEPTH;
}

// A thread owns every sixteenth line, so that neighbours store neighbouring results. Up to four of its
// lines lie side by side in workgroup memory, to be read as one vector.
fn side_slot(line: u32, k: u32) -> u32 {
    let run_len = min(SIDE_SUMS, 4u);
    let own = line / 16u;
    return SIDE_START + k * SIDE_PITCH + (own / run_len * 16u + line % 16u) * run_len + own % run_len;
}

// Past the last of `count` lines they repeat it, and those sums are never stored.
fn side_begin(lane: u32, matrix: u32, first_line: u32, count: u32, first_term: u32, extents: vec3<u32>) {
    for (var load = 0u; load < SIDE_LOADS; load++) {
        let place = side_place(lane, load);
        let last = count - select(SIDE_WIDTH, 1u, SIDE_ALONG_K);
        side_lines[load] = side_line(matrix, min(first_line + place.x, last));
        side_terms[load] = digits(first_term + place.y, extents);
    }
}

fn side_fetch(lane: u32, base: u32, end: u32, by: vec3<u32>, extents: vec3<u32>) {
    for (var load = 0u; load < SIDE_LOADS; load++) {
        let place = side_place(lane, load);
        side_loaded[load] = vec4<f32>();
        if side_is_in_tile(place) && base + place.y < end {
            side_loaded[load] = vec4<f32>(side(side_lines[load], side_terms[load]));
        }
        side_terms[load] = advanced(side_terms[load], by, extents);
    }
}

fn side_publish(lane: u32, offset: u32) {
    for (var load = 0u; load < SIDE_LOADS; load++) {
        let place = side_place(lane, load);
        let words = bitcast<vec4<u32>>(side_loaded[load]);
        let next = select(vec2(1u, 0u), vec2(0u, 1u), SIDE_ALONG_K);
        if side_is_in_tile(place) {
            pool[offset + side_slot(place.x, place.y)] = words.x;
            if SIDE_WIDTH == 4u {
                pool[offset + side_slot(place.x + next.x, place.y + next.y)] = words.y;
                pool[offset + side_slot(place.x + 2u * next.x, place.y + 2u * next.y)] = words.z;
                pool[offset + side_slot(place.x + 3u * next.x, place.y + 3u * next.y)] = words.w;
            }
        }
    }
}
