//! The enums that choose among the members of an op family.

/// A function of one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unary {
    /// eˣ.
    Exp,
    /// The natural logarithm.
    Log,
    /// √x.
    Sqrt,
    /// 1 / √x.
    Rsqrt,
    /// The sine, accurate for large arguments too.
    Sin,
    /// The cosine, accurate for large arguments too.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// |x|.
    Abs,
    /// −x.
    Neg,
    /// 1 / x.
    Reciprocal,
    /// x².
    Square,
    /// −1, 0 or 1. NaN stays NaN.
    Sign,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest integer, with ties to even.
    Round,
    /// The error function.
    Erf,
    /// x · sigmoid(x).
    Silu,
    /// GELU, by the error function.
    Gelu,
    /// GELU, by its tanh approximation.
    GeluTanh,
}

/// A function of two numbers. Integers wrap on overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// a + b.
    Add,
    /// a − b.
    Sub,
    /// a · b.
    Mul,
    /// a / b. Integers divide toward zero, and an integer divided by 0 is 0.
    Div,
    /// aᵇ, as C's `powf`. Floats only.
    Pow,
    /// The greater, passing NaN on.
    Maximum,
    /// The lesser, passing NaN on.
    Minimum,
    /// a · sigmoid(a) · b. Floats only.
    Swiglu,
    /// (1 − tanh(a)²) · b: the gradient of tanh at a. Floats only.
    TanhPrime,
}

/// A comparison. Only `Ne` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compare {
    /// a = b.
    Eq,
    /// a ≠ b.
    Ne,
    /// a < b.
    Lt,
    /// a ≤ b.
    Le,
    /// a > b.
    Gt,
    /// a ≥ b.
    Ge,
}

/// An activation that has a backward op. Each passes NaN on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// max(x, 0). Its gradient at 0 is 0.
    Relu,
    /// The hyperbolic tangent.
    Tanh,
    /// x, clamped between 0 and this ceiling, which must not be negative or NaN. Its gradient is 0 at both ends.
    ClippedRelu(f32),
    /// x if it is positive, else this factor times eˣ − 1.
    Elu(f32),
}

/// What a matrix product does to each result last. Each passes NaN on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GemmActivation {
    /// Nothing.
    #[default]
    Identity,
    /// max(x, 0).
    Relu,
    /// GELU, by the error function.
    Gelu,
    /// GELU, by its tanh approximation.
    GeluTanh,
    /// x · sigmoid(x).
    Silu,
}

/// A way to fold an axis into one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduce {
    /// The sum. Floats add up in f32, and integers wrap.
    Sum,
    /// The mean. Floats only.
    Mean,
    /// The maximum, passing NaN on.
    Max,
    /// The minimum, passing NaN on.
    Min,
    /// The index of the first NaN, or else of the first maximum.
    ArgMax,
    /// The index of the first NaN, or else of the first minimum.
    ArgMin,
}

/// Which two values of a head a rotary embedding turns together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pairing {
    /// Values i and i + h, as in Hugging Face's Llama.
    #[default]
    Half,
    /// Values 2i and 2i + 1, as in GGUF files of Llama.
    Adjacent,
}

/// What a pooling window gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolMode {
    /// The maximum, passing NaN on. Padding never wins. The gradient goes to the window's first maximum.
    Max,
    /// The mean over the whole window, with padding as zeros.
    AverageIncludePad,
    /// The mean over the part of the window that lies on the image.
    AverageExcludePad,
}

/// A distribution of random numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Distribution {
    /// Uniform in [0, 1), with the same values on every backend.
    Uniform,
    /// Normal, with mean 0 and variance 1.
    Normal,
}
