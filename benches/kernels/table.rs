//! The printed table.

use harness::{Rates, Work, print_machine};
use replaygrad::Result;

const LEGEND: &str = "\
Bytes count each operand once. An exp, tanh, erf or square root counts as one FLOP.
A difference is the largest from the scalar path's result, over the largest element of that.
Scalar and im2col convolutions use one thread.";

/// It prints its head with the first row, so a filter that matches nothing costs nothing.
#[derive(Default)]
pub struct Table {
    peak: Option<f64>,
}

impl Table {
    pub fn row(&mut self, name: &str, work: Work, seconds: f64, note: &str) -> Result<()> {
        let peak = match self.peak {
            Some(peak) => peak,
            None => *self.peak.insert(print_head()?),
        };
        let rates = work.done_in(seconds);
        let share = 100.0 * rates.gflops / peak;
        let line = format!("{name:38}{rates} {:7.1} {share:7.0}%  {note}", work.intensity());
        println!("{}", line.trim_end());
        Ok(())
    }
}

fn print_head() -> Result<f64> {
    let peak = print_machine()?;
    println!("{LEGEND}\n\n{:38}{}  FLOP/B  of peak", "kernel", Rates::HEADING);
    Ok(peak)
}
