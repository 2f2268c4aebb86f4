//! What each fusion gains: the gradients of a normalised MLP, compiled with all and with all but one.

use harness::{Work, is_wanted};
use replaygrad::internals::Fusion;
use replaygrad::ops::{Generator, Map};
use replaygrad::{Options, Result, Tensor, Value};

use crate::plan::{Plan, random};
use crate::table::Table;

const ROWS: usize = 4096;
const WIDTH: usize = 32;
const LAYERS: usize = 3;
/// The plans take turns, so that a busy moment of the machine does not fall on one alone.
const TURNS: usize = 5;

/// Each layer is linear, rectified, and divided by the root mean square of its row.
fn backward(x: &Tensor, layers: &[[Tensor; 2]]) -> Result<()> {
    layers.as_flattened().iter().try_for_each(|parameter| parameter.set_grad(None))?;
    let mut x = x.read()?;
    for [weight, bias] in layers {
        let active = x.linear(&weight.read()?, Some(&bias.read()?))?.relu()?;
        let power = active.square()?.mean(&[1], true)?.add(&Value::float(1e-5)?)?;
        x = active.mul(&Value::float(1.0)?.div(&Map::Sqrt.of(&[&power])?)?)?.add(&x)?;
    }
    Tensor::new(&x.square()?.mean(&[0, 1], false)?)?.backward(None, Options::default())
}

pub fn fusions(table: &mut Table) -> Result<()> {
    if !is_wanted("fusions") {
        return Ok(());
    }
    let generator = Generator::new(0)?;
    let x = random(&generator, &[ROWS, WIDTH], &[0, 1])?;
    let mut layers = Vec::new();
    for _ in 0..LAYERS {
        layers
            .push([random(&generator, &[WIDTH; 2], &[1, 0])?, random(&generator, &[WIDTH], &[0])?]);
    }
    layers.as_flattened().iter().try_for_each(|parameter| parameter.set_requires_grad(true))?;
    let compile = |left_out| Plan::without(left_out, || backward(&x, &layers));
    let mut plans = vec![("fusions, all".to_string(), compile(None)?, Vec::new())];
    for fusion in [Fusion::Epilogues, Fusion::Dots, Fusion::Chains, Fusion::Pipelines] {
        let name = format!("fusions, no {fusion:?}").to_lowercase();
        plans.push((name, compile(Some(fusion))?, Vec::new()));
    }
    for _ in 0..TURNS {
        for (_, plan, times) in &mut plans {
            times.push(plan.seconds()?);
            times.sort_by(f64::total_cmp);
        }
    }
    let flops = 2 * ROWS * WIDTH * WIDTH * (3 * LAYERS - 1);
    let work = Work::on_floats(flops, (ROWS + 2 * LAYERS * WIDTH) * WIDTH);
    for (name, _, times) in &plans {
        let (seconds, with_all) = (times[TURNS / 2], plans[0].2[TURNS / 2]);
        table.row(name, work, seconds, &format!("{:.2} times as long", seconds / with_all))?;
    }
    Ok(())
}
