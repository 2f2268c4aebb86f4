//! The decomposition of Adam's update.

use std::cell::RefCell;

use crate::base::{DType, Device, Result};
use crate::ir::{Adam, AdamByRows, Fused, Map, Op, Step};
use crate::value::{Decomposition, Value, Values};

impl Decomposition for Adam {
    /// The host works out the coefficients in `F64`, and one chain applies them. It is built as a
    /// chain, so that in eager mode too it is one pass.
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let [p, m, v, steps, g, lr, beta1, beta2, eps, decay] = std::array::from_fn(|i| inputs[i]);
        let count = steps.add(&steps.constant(1.0)?)?;
        let steps = count.cast(DType::F64)?;
        let one = steps.constant(1.0)?;
        let bias = |beta: &Value| one.sub(&Map::Pow.of(&[beta, &steps])?);
        let coefficients = [
            if self.decoupled { one.sub(&lr.mul(decay)?)? } else { decay.clone() },
            one.sub(beta1)?,
            beta2.clone(),
            one.sub(beta2)?,
            one.div(&Map::Sqrt.of(&[&bias(beta2)?])?)?,
            eps.clone(),
            lr.div(&bias(beta1)?)?,
        ];
        let coefficients =
            coefficients.iter().map(|it| it.cast(p.dtype())).collect::<Result<Vec<_>>>()?;
        let operands: Vec<&Value> = [p, m, v, g].into_iter().chain(&coefficients).collect();
        let mut next = Op::Fused(self.update_chain()).apply(&operands)?;
        next.push(count);
        Ok(next)
    }
}

impl Decomposition for AdamByRows {
    fn decompose(&self, inputs: &[&Value], device: Option<Device>) -> Result<Values> {
        let grad = inputs[4].gather(0, &inputs[10].broadcast_to(inputs[0].shape())?)?;
        self.0.decompose(&[&inputs[..4], &[&grad], &inputs[5..10]].concat(), device)
    }
}

impl Adam {
    fn update_chain(self) -> Fused {
        use Map::{Add, Div, Mul, Neg, Sqrt, Sub};
        let [mut p, m, v, mut g, decay, rate1, beta2, rate2, unbias, eps, step] =
            std::array::from_fn(|i| i);
        let steps = RefCell::new(Vec::new());
        let of = |map, inputs: &[usize]| {
            steps.borrow_mut().push(Step { map, inputs: inputs.into() });
            step + steps.borrow().len()
        };
        if self.maximize {
            g = of(Neg, &[g]);
        }
        let decayed = of(Mul, &[p, decay]);
        if self.decoupled {
            p = decayed
        } else {
            g = of(Add, &[decayed, g])
        }
        let m = of(Add, &[of(Mul, &[of(Sub, &[g, m]), rate1]), m]);
        let v = of(Add, &[of(Mul, &[of(Mul, &[g, rate2]), g]), of(Mul, &[v, beta2])]);
        let denominator = of(Add, &[of(Mul, &[of(Sqrt, &[v]), unbias]), eps]);
        let p = of(Sub, &[p, of(Div, &[of(Mul, &[step, m]), denominator])]);
        Fused { steps: steps.into_inner().into(), outputs: [p, m, v].into(), flushes: false }
    }
}
