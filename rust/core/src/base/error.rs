//! The errors of the engine, one variant for each kind that a caller may want to tell apart.

/// Why an operation was refused. Each message names the op, what it got, and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A wrong shape or value.
    #[error("{0}")]
    Value(String),
    /// A wrong dtype.
    #[error("{0}")]
    Type(String),
    /// An index, a label or an axis out of range.
    #[error("{0}")]
    Index(String),
    /// An allocation failed.
    #[error("{0}")]
    Memory(String),
    /// A value that must be finite is NaN or infinite.
    #[error("{0}")]
    NonFinite(String),
    /// A matrix is singular or indefinite, or its factorization failed.
    #[error("{0}")]
    LinAlg(String),
    /// A gradient cannot be computed as asked, or a write would make it wrong.
    #[error("{0}")]
    Autograd(String),
    /// A traced function did something that a replay could not repeat.
    #[error("{0}")]
    Trace(String),
    /// The GPU is absent, lost or out of memory, or cannot take the data; devices are mixed; or the
    /// CPU's matrix unit gives wrong results.
    #[error("{0}")]
    Device(String),
    /// The caller's own gradient rule failed.
    #[error(transparent)]
    Rule(RuleError),
}

/// An error of the caller's, on its way through a backward pass.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct RuleError(pub std::sync::Arc<dyn std::error::Error + Send + Sync>);

impl PartialEq for RuleError {
    fn eq(&self, other: &Self) -> bool {
        std::sync::Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for RuleError {}

/// The result of any operation that can be refused.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error`] of the given kind with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::base::Error::$kind(format!($($message)+)))
    };
}

/// Returns an [`Error`] of the given kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::base::bail!($kind, $($message)+);
        }
    };
}

pub(crate) use {bail, ensure};
