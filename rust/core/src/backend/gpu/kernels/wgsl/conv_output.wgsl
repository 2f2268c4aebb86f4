// A convolution as one product for each group: output pixels × filter weights × output channels.

fn left(group: u32, row: u32, k: u32) -> f32 {
    return column_buffer(group, row, k);
}

fn right(group: u32, k: u32, column: u32) -> f32 {
    let at = tap(k, p.inputs);
    return filters(group * p.outputs + column, at.x, at.y, at.z);
}
