//! The kernels of one training step of the `cnn` workload, each alone, then the whole replay, and
//! what each fusion gains.
//!
//! `cargo bench --bench kernels -- conv2 adam` runs the rows with those words in their names.

mod cnn;
mod fusions;
mod passes;
mod plan;
mod products;
mod table;

use replaygrad::Result;

fn main() -> Result<()> {
    let mut table = table::Table::default();
    for layer in &cnn::CONVOLUTIONS {
        products::convolution(&mut table, layer)?;
        products::columns(&mut table, layer)?;
    }
    for layer in &cnn::DENSE {
        products::dense(&mut table, layer)?;
    }
    passes::activations(&mut table)?;
    passes::loss(&mut table)?;
    passes::adam(&mut table)?;
    cnn::replay(&mut table)?;
    fusions::fusions(&mut table)
}
