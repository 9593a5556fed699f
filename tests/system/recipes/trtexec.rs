//! Flags that are pasted from a trtexec command.

use super::*;

#[test]
fn trtexec_s_spelling_gives_the_same_release() {
    let operator = Operator::new();
    operator.write("cache", "TRT-8502-EntropyCalibration2\nleft: 3c008912\n");
    operator.write("nms.so", "plugin");
    for (theirs, ours) in [
        ("--fp16", "--precision fp16"),
        ("--int8 --calib=cache", "--precision int8 --calibration-cache cache"),
        ("--fp16 --useDLACore=1 --allowGPUFallback", "--precision fp16 --dla 1 --gpu-fallback"),
        ("--memPoolSize=workspace:2G --noTF32", "--workspace 2GiB --no-tf32"),
        ("--workspace=512 --sparsity=enable", "--workspace 512MiB --sparsity"),
        ("--builderOptimizationLevel=5 --staticPlugins=nms.so", "--optimization-level 5 --plugin nms.so"),
        (
            "--inputIOFormats=fp16:chw --outputIOFormats=fp16:chw,int64:chw",
            "--input-format fp16 --output-format scores=fp16",
        ),
        (
            "--fp16 \"--layerPrecisions='/head/Div':fp32,*:fp16\"",
            "--precision fp16 --layer-precision '*=fp16' --layer-precision /head/Div=fp32",
        ),
    ] {
        let made = |flags| manifest(&operator, &images(), &format!("{SHAPES} {flags}"));
        assert_eq!(made(theirs), made(ours), "{theirs}");
    }
}

#[test]
fn any_other_flag_is_answered_with_flags_that_exist() {
    let device = Device::bare();
    let command = stoker::cli::command();
    let ours: Vec<_> = command
        .find_subcommand("install")
        .unwrap()
        .get_arguments()
        .filter_map(|flag| flag.get_long())
        .collect();
    for (flag, hint) in [
        ("--onnx=m.onnx", "first argument"),
        ("--saveEngine=m.plan", "stoker path"),
        ("--best", "--precision int8+fp16"),
        ("--FP16", "--precision fp16"),
        ("--bf16", "no such value"),
        ("--tacticSources=-CUDNN", "--exclude-tactics"),
        ("--memPoolSize=workspace:512,dlaSRAM:1", "--workspace"),
        ("--precisionConstraints=obey", "--layer-precision"),
        ("--layerOutputTypes=a:fp32", "--layer-precision"),
        ("--maxBatch=8", "--shape"),
        ("--dynamicPlugins=a.so", "--plugin"),
        ("--loadInputs=x:a.bin", "--sample"),
        ("--useProfile=1", "--sample"),
        ("--timingCacheFile=a", "by itself"),
        ("--verbose", "stoker logs"),
        ("--device=1", "`gpu`"),
        ("--useCudaGraph", "--max-latency"),
        ("--versionCompatible", "leave it out"),
        ("--refit", "give Stoker the plan"),
    ] {
        let message = device.refuses(&format!("install m.onnx {flag}"), "bad_arguments");
        assert_has(&message, hint);
        for named in message.split([' ', ',', ';']).skip(1).filter_map(|word| word.strip_prefix("--")) {
            assert!(ours.contains(&named), "{message}");
        }
    }
    // As it is pasted: with no model before it.
    assert_has(device.refuses("install --onnx=m.onnx --fp16", "bad_arguments"), "first argument");
}
