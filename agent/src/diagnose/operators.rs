//! Operators by name: who defines each, and from which version TensorRT's parser imports it.

/// The first TensorRT that imports each of ONNX's operators, going by the operator table and the importers of
/// onnx-tensorrt at each release from 7.1 to 10.1.
#[rustfmt::skip]
const ARRIVALS: &[(Release, &str)] = &[
    ((7, 1), "
        Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil
        Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace DequantizeLinear Div
        Dropout Elu Equal Erf Exp Expand Flatten Floor GRU Gather Gemm GlobalAveragePool GlobalLpPool
        GlobalMaxPool Greater HardSigmoid Identity If InstanceNormalization LRN LSTM LeakyRelu Less Log
        LogSoftmax Loop MatMul Max MaxPool Mean Min Mul Neg Not Or PRelu Pad Pow QuantizeLinear RNN
        RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
        ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize Scan Selu
        Shape Sigmoid Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum
        Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample Where
    "),
    ((7, 2), "
        Celu CumSum EyeLike GatherElements GreaterOrEqual LessOrEqual LpNormalization LpPool ReverseSequence
    "),
    ((8, 0), "NonMaxSuppression"),
    ((8, 2), "Einsum GatherND IsNaN Round Scatter ScatterElements ScatterND Sign"),
    ((8, 4), "HardSwish Shrink Xor"),
    ((8, 5), "
        GridSample MeanVarianceNormalization Mod NonZero OneHot RandomNormal RandomNormalLike RoiAlign Trilu
    "),
    ((8, 6), "GroupNormalization IsInf LayerNormalization"),
    ((9, 1), "CastLike"),
    ((9, 2), "Hardmax"),
    ((10, 0), "Gelu Mish"),
    ((10, 1), "DeformConv"),
];

/// The oldest and the newest release that `ARRIVALS` covers.
pub(super) const OLDEST: Release = (7, 1);
pub(super) const NEWEST: Release = (10, 1);

/// The rest of ONNX's standard domain.
const NOT_IMPORTED: &str = "
    AffineGrid Attention Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    BlackmanWindow CausalConvWithState CenterCropPad Col2Im Compress ConcatFromSequence ConvInteger CumProd
    DFT DequantizePacked Det DynamicQuantizeLinear Expm1 GeGLU GroupedMatMul HammingWindow HannWindow
    ImageDecoder LinearAttention Log1p LogCumSumExp MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix
    Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement Pack QLinearConv
    QLinearMatMul RMSNormalization RegexFullMatch RotaryEmbedding STFT SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SoftmaxCrossEntropyLoss
    SplitToSequence StringConcat StringNormalizer StringSplit SwiGLU Swish TensorScatter TfIdfVectorizer
    Unique Unpack
";

/// What ONNX Runtime's optimiser and quantiser put into a model. No TensorRT has these.
const ONNX_RUNTIME: &str = "
    BiasAdd BiasGelu BiasSoftmax BiasSplitGelu DynamicQuantizeLSTM DynamicQuantizeMatMul
    EmbedLayerNormalization FusedConv FusedGemm FusedMatMul GemmFastGelu MatMulIntegerToFloat
    NhwcConv NhwcFusedConv NhwcMaxPool QAttention QGemm QLinearAdd QLinearAveragePool QLinearConcat
    QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax QuickGelu
    ReorderInput ReorderOutput SkipLayerNormalization
";

/// What PyTorch's exporter leaves where it could not translate an operation.
const UNTRANSLATED: &str = "ATen PythonOp";

/// A major and a minor version of TensorRT.
pub(super) type Release = (u32, u32);

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

/// `None` also for a name that ONNX does not define.
pub(super) fn first_imported_by(name: &str) -> Option<Release> {
    ARRIVALS.iter().find(|(_, names)| lists(names, name)).map(|(release, _)| *release)
}

pub(super) fn is_standard(name: &str) -> bool {
    first_imported_by(name).is_some() || lists(NOT_IMPORTED, name)
}

/// `name` is without its domain, as logs give it.
pub(crate) fn is_from_onnx_runtime(name: &str) -> bool {
    lists(ONNX_RUNTIME, name)
}

pub(super) fn is_untranslated(name: &str) -> bool {
    lists(UNTRANSLATED, name)
}
