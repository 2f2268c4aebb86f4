//! Which kernels run: the instruction set, the path that products take, and the matrix unit.

use std::cell::Cell;
use std::sync::OnceLock;

use super::matrix_unit::UnitChoice;
use crate::base::{Error, Result, ensure};

/// An instruction set that the kernels are compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// x86-64 with AVX-512 F, BW, CD, DQ and VL.
    Avx512,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// 64-bit Arm.
    Neon,
    /// Plain Rust, which the compiler vectorises for the baseline of the platform.
    Portable,
    /// The vector widths and tiles of AVX-512 in plain Rust, so that every machine can test them.
    #[cfg(test)]
    Wide,
}

impl Isa {
    const NAMED: [(&str, Self); 4] = [
        ("avx512", Self::Avx512),
        ("avx2", Self::Avx2),
        ("neon", Self::Neon),
        ("portable", Self::Portable),
    ];

    /// The name that `REPLAYGRAD_ISA` takes.
    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|named| named.1 == self).map_or("portable", |named| named.0)
    }

    /// The ones that this machine has, fastest first.
    pub fn available() -> Vec<Self> {
        let mut found = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            found.extend(pulp::x86::V4::is_available().then_some(Self::Avx512));
            found.extend(pulp::x86::V3::is_available().then_some(Self::Avx2));
        }
        #[cfg(target_arch = "aarch64")]
        found.extend(pulp::aarch64::Neon::is_available().then_some(Self::Neon));
        found.push(Self::Portable);
        #[cfg(test)]
        found.push(Self::Wide);
        found
    }
}

/// How matrix products and convolutions are computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Path {
    /// Register tiles, and convolution by the direct method or by Winograd's.
    Tuned,
    /// The `matrixmultiply` crate, with im2col for convolution. It allocates on each call.
    Gemm,
    /// Plain loops: the reference.
    Scalar,
}

impl Path {
    const NAMED: [(&str, Self); 3] =
        [("tuned", Self::Tuned), ("gemm", Self::Gemm), ("scalar", Self::Scalar)];
}

/// An instruction set that this machine has, and a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    isa: Isa,
    path: Path,
    is_single_task: bool,
    allows_winograd: bool,
    unit: UnitChoice,
    /// A product that may round does so whatever that costs, so that tests reach every size.
    always_rounds: bool,
}

thread_local! {
    static OVERRIDE: Cell<Option<Target>> = const { Cell::new(None) };
}

fn setting<T: Copy>(variable: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(text) = std::env::var(variable).ok().filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let choice = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&text));
    choice.map(|choice| Some(choice.1)).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
        Error::Value(format!("{variable} is {text:?}; unset it, or use {}", names.join(", ")))
    })
}

impl Target {
    /// Fails if this machine lacks the instruction set.
    pub fn new(isa: Isa, path: Path) -> Result<Self> {
        let available = Isa::available();
        let names: Vec<&str> = available.iter().map(|isa| isa.name()).collect();
        ensure!(
            available.contains(&isa),
            Value,
            "this CPU lacks {}; unset REPLAYGRAD_ISA, or use {}",
            isa.name(),
            names.join(", ")
        );
        Ok(Self {
            isa,
            path,
            is_single_task: false,
            allows_winograd: true,
            unit: UnitChoice::Best,
            always_rounds: false,
        })
    }

    /// The target of this thread: the best that the machine has, unless `REPLAYGRAD_ISA`,
    /// `REPLAYGRAD_KERNELS`, `REPLAYGRAD_MATRIX_UNIT` or [`Target::scope`] says otherwise.
    pub fn current() -> Result<Self> {
        static DEFAULT: OnceLock<Result<Target>> = OnceLock::new();
        let from_environment = || {
            let isa = setting("REPLAYGRAD_ISA", &Isa::NAMED)?.unwrap_or(Isa::available()[0]);
            let path = setting("REPLAYGRAD_KERNELS", &Path::NAMED)?.unwrap_or(Path::Tuned);
            let allows_winograd = setting("REPLAYGRAD_WINOGRAD", &[("0", false), ("1", true)])?;
            let unit = setting("REPLAYGRAD_MATRIX_UNIT", &UnitChoice::NAMED)?
                .unwrap_or(UnitChoice::Best)
                .check()?;
            Ok(Self {
                allows_winograd: allows_winograd.unwrap_or(true),
                unit,
                ..Self::new(isa, path)?
            })
        };
        OVERRIDE.get().map_or_else(|| DEFAULT.get_or_init(from_environment).clone(), Ok)
    }

    /// Makes this the target of the ops that `body` runs and the plans that it compiles.
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Option<Target>);
        impl Drop for Restore {
            fn drop(&mut self) {
                OVERRIDE.set(self.0);
            }
        }
        let _restore = Restore(OVERRIDE.replace(Some(self)));
        body()
    }

    /// The target for kernels that keep to one task, because they will run inside one.
    pub(crate) fn single_task(self) -> Self {
        Self { is_single_task: true, ..self }
    }

    pub(super) fn is_single_task(self) -> bool {
        self.is_single_task
    }

    pub(super) fn allows_winograd(self) -> bool {
        self.allows_winograd
    }

    pub(super) fn unit_choice(self) -> UnitChoice {
        self.unit
    }

    pub(super) fn always_rounds(self) -> bool {
        self.always_rounds
    }

    #[cfg(test)]
    pub(crate) fn with_unit(self, unit: UnitChoice, always_rounds: bool) -> Self {
        Self { unit: unit.check().unwrap(), always_rounds, ..self }
    }

    /// The instruction set.
    pub fn isa(self) -> Isa {
        self.isa
    }

    /// The path of products.
    pub fn path(self) -> Path {
        self.path
    }
}
