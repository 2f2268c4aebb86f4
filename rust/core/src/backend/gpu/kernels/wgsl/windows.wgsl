// The windows of a convolution or a pooling. A point is (image or channel, y, x).

// The point that is `index`-th in a stack of `height` × `width` planes.
fn pixel(index: u32, height: u32, width: u32) -> vec3<u32> {
    return vec3(index / width / height, index / width % height, index % width);
}

// The channel and the tap that are `index`-th in a filter, where the channel changes fastest.
fn tap(index: u32, channels: u32) -> vec3<u32> {
    return vec3(index % channels, index / channels / p.taps_x, index / channels % p.taps_x);
}

fn reach(at: vec2<u32>) -> vec2<u32> {
    return at * vec2(p.dilation_y, p.dilation_x);
}

// The input position that a tap reads for an output position. In the padding it wraps around.
fn source(place: vec2<u32>, at: vec2<u32>) -> vec2<u32> {
    return place * vec2(p.stride_y, p.stride_x) + reach(at) - vec2(p.padding_y, p.padding_x);
}

fn is_inside(place: vec2<u32>) -> bool {
    return all(place < vec2(p.input_y, p.input_x));
}
