//! Timing a kernel as the only work of a plan, which is how a training step meets it.

use harness::measure;
use replaygrad::internals::{Fusion, compile_without};
use replaygrad::ops::Generator;
use replaygrad::{
    DType, Executable, Options, Result, Root, Tensor, Type, Value, Workspace, gradients,
};

/// Standard normal numbers, with the axes laid out in `order`.
pub fn random(generator: &Generator, shape: &[usize], order: &[usize]) -> Result<Tensor> {
    Tensor::with_order(&generator.normal(&Type::new(DType::F32, shape)?)?, order)
}

/// Zeros with the type and layout of `model`.
pub fn zeros_like(model: &Tensor) -> Result<Tensor> {
    Tensor::with_order(&Value::zeros(&model.ty())?, &model.order())
}

/// The gradient that reaches `input`, when `seed` is that of `output`.
pub fn gradient(output: &Value, seed: Option<&Value>, input: Value) -> Result<Value> {
    let mut found = gradients(&[Root::new(output, seed)?], &[input], Options::default())?;
    Ok(found.remove(0).expect("the output depends on the input"))
}

/// A compiled function of captured tensors. The compiler drops what its effects do not need, so a
/// plan that keeps only a gradient has no forward pass.
pub struct Plan {
    executable: Executable,
    workspace: Workspace,
}

impl Plan {
    pub fn new(effects: impl Fn() -> Result<()>) -> Result<Self> {
        Self::without(None, effects)
    }

    pub fn without(fusion: Option<Fusion>, effects: impl Fn() -> Result<()>) -> Result<Self> {
        let executable = compile_without(fusion, &[], |_| effects().map(|()| Vec::new()))?;
        Ok(Self { executable, workspace: Workspace::default() })
    }

    /// A plan that stores a value in `result`, whose layout the kernel then writes directly.
    pub fn storing(result: &Tensor, value: impl Fn() -> Result<Value>) -> Result<Self> {
        Self::new(|| result.write(&value()?.detach()))
    }

    pub fn run(&self) -> Result<()> {
        self.executable.call(&self.workspace, &[])?.expect("no guard can break");
        Ok(())
    }

    pub fn seconds(&self) -> Result<f64> {
        measure(|| self.run())
    }

    /// The instructions, unless there is just one, so that nothing is timed unseen.
    pub fn note(&self) -> String {
        let counts = self.executable.stats().instructions;
        if counts.values().sum::<usize>() == 1 {
            return String::new();
        }
        let kinds: Vec<String> = counts.iter().map(|(kind, n)| format!("{n} {kind}")).collect();
        kinds.join(", ")
    }
}
