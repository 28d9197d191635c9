//! Runs the ONNX file that the first argument names, on zeros. The model has one f32 input of a fixed shape.
use tract_onnx::prelude::*;

fn main() -> TractResult<()> {
    let path = std::env::args().nth(1).expect("the path of an ONNX file");
    let onnx = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    let model = gral_tract::Gral::best()?.prepare(onnx.model_for_path(path)?.into_typed()?)?;
    let zeros = Tensor::zero::<f32>(model.input_fact(0)?.shape.as_concrete().expect("a fixed shape"))?;
    let outputs = model.run(tvec![zeros.into()])?;
    println!("{:?}, with {:?} left on the host", outputs[0], gral_tract::ops_on_host(&*model));
    Ok(())
}
