//! What to tell someone who pasted a flag of `trtexec`.

/// Every flag of trtexec 7.1 to 11.1 that builds or times an engine, without its dashes. Those that Stoker takes
/// as they are stand here too, for whoever spells them in another case.
#[rustfmt::skip]
const ADVICE: &[(&str, &str)] = &[
    ("onnx", "give the model's file as the first argument, with no flag"),
    ("loadEngine", "give the plan's file as the first argument, with no flag"),
    ("saveEngine", "leave it out: `stoker path NAME` prints where the plan is, and `stoker export` copies it"),
    ("uff uffInput uffNHWC deploy", "Stoker builds from ONNX alone, so convert the model first"),
    ("fp16", "use --precision fp16"),
    ("int8", "use --precision int8"),
    ("best", "use --precision int8+fp16, with pictures or a cache to calibrate it"),
    ("bf16 fp8 int4", "--precision has no such value; export the model with those types, for TensorRT 11 to build"),
    ("calib", "use --calibration-cache"),
    ("noTF32", "use --no-tf32"),
    ("sparsity", "use --sparsity"),
    ("layerPrecisions", "use --layer-precision"),
    ("layerOutputTypes", "use --layer-precision, whose fp32 holds for a layer's outputs too"),
    ("precisionConstraints strictTypes", "leave it out: --layer-precision is always obeyed"),
    ("stronglyTyped explicitPrecision", "leave it out: TensorRT 11 and RTX follow the model's types, and older ones --precision"),
    ("inputIOFormats", "use --input-format"),
    ("outputIOFormats", "use --output-format"),
    ("minShapes optShapes maxShapes shapes", "use --shape"),
    ("batch maxBatch", "give the batch size in --shape, as in images=1..4x3x640x640"),
    ("profile", "use --profile"),
    ("useProfile", "leave it out: the test runs each --sample in the profile that fits it"),
    ("minShapesCalib optShapesCalib maxShapesCalib calibProfile", "leave it out: calibration is done before the build"),
    ("workspace", "use --workspace"),
    ("memPoolSize", "use --workspace; the other pools keep their defaults"),
    ("useDLACore", "use --dla"),
    ("allowGPUFallback", "use --gpu-fallback"),
    ("plugins staticPlugins dynamicPlugins setPluginsToSerialize", "use --plugin, which places the library beside the plan"),
    ("builderOptimizationLevel", "use --optimization-level"),
    ("heuristic", "use --optimization-level 2, which replaced it"),
    ("tacticSources", "use --exclude-tactics, with any of cublas, cublas_lt and cudnn"),
    ("loadInputs", "use --sample, with an .npy or .npz file or a picture"),
    ("loadRefOutputs refPair", "use --expect"),
    ("accuracyThreshold accuracyAlgorithm", "use --task, or --rtol and --atol"),
    ("device", "set `gpu` for the runtime in the device's config"),
    ("timingCacheFile noBuilderCache", "leave it out: Stoker keeps a timing cache for each class by itself"),
    ("verbose", "leave it out: `stoker logs NAME` shows the builder's output"),
    ("explicitBatch", "leave it out: an ONNX model always has an explicit batch"),
    ("buildOnly skipInference", "leave it out: Stoker tests every engine before it goes live"),
    ("getPlanVersionOnly", "`stoker inspect FILE` shows a plan's version"),
    ("versionCompatible vc hardwareCompatibilityLevel excludeLeanRuntime runtimePlatform useRuntime leanDLLPath",
        "leave it out: Stoker builds for each TensorRT and GPU, and again when they change"),
    ("profilingVerbosity nvtxMode dumpLayerInfo exportLayerInfo dumpOptimizationProfile",
        "leave it out: the plan keeps its layers' details, and engine.json has its recipe and their precisions"),
    ("warmUp duration iterations avgRuns percentile sleepTime idleTime streams infStreams threads useCudaGraph \
      noCudaGraph useSpinWait noSpinWait noDataTransfers includeDataTransfers exposeDMA useManagedMemory \
      separateProfileRun dumpProfile exportProfile exportTimes dumpOutput exportOutput dumpRawBindingsToFile \
      timeDeserialize timeRefit persistentCacheRatio allocationStrategy weightStreamingBudget",
        "leave it out: it steers trtexec's own trial run, and not the engine; --max-latency sets a limit on latency"),
    ("avgTiming minTiming maxTactics maxAuxStreams directIO refit dumpRefit refitFromOnnx stripWeights stripAllWeights \
      weightless allowWeightStreaming layerDeviceTypes buildDLAStandalone adjustForDLA preview safe consistency restricted \
      safetyPlugins pluginInstanceNorm ignoreParsedPluginLibs enablePluginOverride errorOnTimingCacheMiss \
      noCompilationCache tilingOptimizationLevel l2LimitForTiling decomposableAttentions distributiveIndependence \
      markDebug saveDebugTensors monitorMemory tempdir tempfileControls uint8AsymmetricQuantizationDLA",
        "a recipe has no such option; if the engine needs it, build with trtexec and give Stoker the plan"),
];

/// Stoker's way to say the same, if `flag` is one of trtexec's.
pub fn advice(flag: &str) -> Option<String> {
    let name = flag.split('=').next()?.replace(['-', '_'], "");
    let is_listed = |names: &str| names.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(&name));
    ADVICE.iter().find(|(names, _)| is_listed(names)).map(|(_, advice)| advice.to_string())
}
