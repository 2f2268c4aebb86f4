// Running sums through one block of a line, from `carry`: the sum of the blocks before it. Each
// goes to `keep`, and the last one to `close` too.

fn each(i: u32) {
    let line = i / p.blocks;
    let block = i % p.blocks;
    var total = carry(line, block);
    for (var j = block * p.block_len; j < min(p.len, (block + 1u) * p.block_len); j++) {
        let at = select(j, p.len - 1u - j, p.reverse == 1u);
        total = merge(total, terms(line, at));
        keep(line, at, total);
    }
    close(line, block, total);
    report();
}
