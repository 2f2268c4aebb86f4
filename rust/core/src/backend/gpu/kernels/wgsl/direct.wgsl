// Products of one column and few terms, as those of a depthwise filter are. A thread takes one sum, and
// its neighbours take the next matrices, which are the next channels.

fn each(i: u32) {
    let matrix = i % p.matrices;
    let row = i / p.matrices;
    let extents = terms(matrix);
    let own = left_line(matrix, row);
    let other = right_line(matrix, 0u);
    var sum = 0.0;
    var at = vec3(0u);
    for (var k = 0u; k < extents.x * extents.y * extents.z; k++) {
        sum = fma(left(own, at), right(other, at), sum);
        at = advanced(at, vec3(1u, 0u, 0u), extents);
    }
    store(matrix, row, 0u, sum);
}
