//! Every op, called as the manual describes it, on values whose results are plain.

use gral::{
    Activation, Attention, BatchNorm, Binary, Buffer, Compare, Conv, Device, Distribution, ErrorKind, Gemm, InPlace,
    Norm, Pairing, Pool, PoolMode, QuantFormat, QuantMatmul, Reduce, Result, Rope, Softmax, Stream, Unary,
};
use gral_testing::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![element_by_element, along_an_axis, by_index, attention, products, images, batch_norm]
}

/// A stream, the values 1 to 4, and room for four more.
fn start() -> Result<(Stream, Buffer<f32>, Buffer<f32>)> {
    let stream = Device::best()?.stream()?;
    let (x, y) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.zeros(4)?);
    Ok((stream, x, y))
}

/// The buffer starts with these values.
#[track_caller]
fn expect(stream: &Stream, buffer: &Buffer<f32>, values: &[f32]) -> Result<()> {
    let found = stream.download(buffer)?;
    assert!(found[..values.len()].iter().zip(values).all(|(a, b)| (a - b).abs() < 1e-3), "{found:?} for {values:?}");
    Ok(())
}

fn element_by_element() -> Result<()> {
    let (stream, x, mut y) = start()?;
    stream.unary(Unary::Square, &x, &mut y)?;
    stream.binary(Binary::Sub, InPlace, 5.0f32, &mut y)?;
    stream.activation(Activation::ClippedRelu(6.0), InPlace, &mut y)?;
    stream.add_tensor(1.0, &x, 2.0, &mut y)?;
    expect(&stream, &y, &[1.0, 2.0, 11.0, 16.0])?;

    let mut is_large = stream.alloc::<u8>(4)?;
    stream.compare(Compare::Gt, &x, 2, &mut is_large)?;
    stream.select(&is_large, InPlace, -1, &mut y)?;
    stream.activation_backward(Activation::Relu, InPlace, InPlace, &x, &mut y)?;
    expect(&stream, &y, &[0.0, 0.0, 3.0, 4.0])?;

    stream.copy(x.view([2, 2])?.t(), y.view_mut([2, 2])?)?;
    stream.fill(9, y.view_mut([4])?.narrow(0, 3, 1)?)?;
    expect(&stream, &y, &[1.0, 3.0, 2.0, 9.0])?;
    stream.dequantize_fp8(&stream.upload(&[0u8, 0x38, 0x40, 0xB8])?, 3.0, &mut y)?;
    expect(&stream, &y, &[0.0, 3.0, 6.0, -3.0])?;

    // The first block of Philox 4x32-10 for a key and a counter of zeros.
    let mut offset = stream.zeros::<i64>(1)?;
    stream.random(Distribution::Uniform, 0, &mut offset, &mut y)?;
    expect(
        &stream,
        &y,
        &[0x6627_e8d5u32, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8].map(|bits| bits as f32 / 2f32.powi(32)),
    )
}

fn along_an_axis() -> Result<()> {
    let (stream, x, mut y) = start()?;
    let (rows, ones) = (x.view([2, 2])?, stream.upload(&[1.0f32; 2])?);
    stream.reduce(Reduce::Sum, rows, [0], y.view_at_mut(0, [2])?)?;
    expect(&stream, &y, &[4.0, 6.0])?;
    stream.softmax(rows, 1, y.view_mut([2, 2])?, Softmax::default().scale(3f32.ln()))?;
    expect(&stream, &y, &[0.25, 0.75, 0.25, 0.75])?;
    stream.log_softmax(rows, 0, y.view_mut([2, 2])?, Softmax::default())?;
    expect(&stream, &y, &[-2.127, -2.127, -0.127, -0.127])?;

    let (mut sum, mut means, mut scales) = (stream.alloc::<f32>(4)?, stream.alloc::<f32>(2)?, stream.alloc::<f32>(2)?);
    let options = Norm::new(0.0).bias(&ones).add_before(rows).save_sum(sum.view_mut([2, 2])?);
    stream.layer_norm(rows, &ones, y.view_mut([2, 2])?, options.save_means(&mut means).save_scales(&mut scales))?;
    expect(&stream, &y, &[0.0, 2.0, 0.0, 2.0])?;
    expect(&stream, &sum, &[2.0, 4.0, 6.0, 8.0])?;
    expect(&stream, &means, &[3.0, 7.0])?;
    expect(&stream, &scales, &[1.0, 1.0])?;
    stream.rms_norm(rows, &ones, y.view_mut([2, 2])?, Norm::new(1.5).add_after(InPlace))?;
    expect(&stream, &y, &[0.5, 3.0])
}

fn by_index() -> Result<()> {
    let (stream, x, mut y) = start()?;
    let indices = stream.upload(&[3u32, 0, 3, 1])?;
    stream.index_select(&x, 0, &indices, &mut y)?;
    stream.index_add(&x, 0, &indices, &mut y)?;
    expect(&stream, &y, &[6.0, 5.0, 4.0, 6.0])?;
    stream.take_along(&x, 0, &indices, &mut y)?;
    stream.append(x.view_at(1, [1, 1, 1, 1])?, indices.view_at(1, [1, 1])?, y.view_mut([1, 4, 1, 1])?)?;
    expect(&stream, &y, &[2.0, 1.0, 4.0, 2.0])?;

    stream.index_select(&x, 0, &stream.upload(&[0i64, 4, 1, 2])?, &mut y)?;
    assert_eq!(stream.synchronize().map_err(|error| error.kind()), Err(ErrorKind::OutOfRange));
    expect(&stream, &y, &[1.0, 0.0, 2.0, 3.0])
}

fn attention() -> Result<()> {
    let (stream, x, mut y) = start()?;
    let (two_tokens, one_token) = ([1, 2, 1, 2], [1, 1, 1, 2]);
    let (tokens, tables) = (x.view(two_tokens)?, stream.upload(&[1.0f32, 0.0, 0.0, 1.0])?);
    // Position 1 is a quarter turn.
    let rope = Rope::new(tables.view_at(0, [2, 1])?, tables.view_at(2, [2, 1])?).pairing(Pairing::Adjacent);
    let positions = stream.upload(&[1i32, 0])?;
    stream.rope(tokens, y.view_mut(two_tokens)?, rope.positions(positions.view([1, 2])?))?;
    expect(&stream, &y, &[-2.0, 1.0, 3.0, 4.0])?;

    stream.attention(tokens, (tokens, tokens), y.view_mut(two_tokens)?, Attention::causal().scale(0.0))?;
    expect(&stream, &y, &[1.0, 2.0, 2.0, 3.0])?;
    let mask = stream.upload(&[f32::NEG_INFINITY, 0.0])?;
    stream.attention(tokens, (tokens, tokens), y.view_mut(two_tokens)?, Attention::full().mask(&mask))?;
    expect(&stream, &y, &[3.0, 4.0, 3.0, 4.0])?;

    let (mut k, mut v, lengths) = (stream.zeros::<f32>(4)?, stream.zeros::<f32>(4)?, stream.upload(&[2u32])?);
    let (new, options) = (x.view_at(2, one_token)?, Attention::causal().scale(0.0).lengths(&lengths).rope(rope));
    let cache = (k.view_mut(two_tokens)?, v.view_mut(two_tokens)?);
    stream.append_attention(new, (new, new), cache, y.view_at_mut(0, one_token)?, options)?;
    expect(&stream, &k, &[0.0, 0.0, -4.0, 3.0])?;
    expect(&stream, &y, &[1.5, 2.0])
}

fn products() -> Result<()> {
    let (stream, x, mut y) = start()?;
    let a = x.view([2, 2])?;
    stream.copy(&x, &mut y)?;
    stream.gemm(a, a, y.view_mut([2, 2])?, Gemm::default().alpha(2.0).beta(-1.0).tf32(false))?;
    expect(&stream, &y, &[13.0, 18.0, 27.0, 40.0])?;

    // Two rows of Q8_0, each a scale of 0.5 and 32 equal bytes.
    let bytes = [2u8, 6].map(|byte| [&[0x00, 0x38][..], &[byte; 32]].concat()).concat();
    let (matrix, mut values) = (stream.upload_matrix(QuantFormat::Q8_0, [2, 32], &bytes)?, stream.alloc::<f32>(64)?);
    stream.dequantize(&matrix, values.view_mut([2, 32])?)?;
    stream.dequantize_rows(&matrix, &stream.upload(&[1u32])?, values.view_at_mut(0, [1, 32])?)?;
    expect(&stream, &values, &[3.0; 64])?;
    let (row, weight) = (values.view_at(0, [1, 32])?, stream.upload(&[0.5f32; 32])?);
    let options = QuantMatmul::default().precise(true).rms_norm(&weight, 0.0).swiglu(true).residual(InPlace);
    stream.quant_matmul(row, &matrix, y.view_at_mut(0, [1, 1])?, options)?;
    expect(&stream, &y, &[16.0 * 48.0 + 13.0])
}

fn images() -> Result<()> {
    let (stream, x, mut y) = start()?;
    let (whole, pixel) = ([1, 1, 2, 2], [1, 1, 1, 1]);
    let (image, two, bias) = (x.view(whole)?, x.view_at(1, pixel)?, stream.upload(&[-5.0f32])?);
    let conv = Conv::default().pads([0, 0]).strides([1, 1]).dilations([1, 1]).groups(1).tf32(false).search(false);
    assert_eq!(conv.output_shape(whole, pixel)?, whole);
    stream.conv(image, two, y.view_mut(whole)?, conv.bias(&bias).residual(image).relu(true))?;
    expect(&stream, &y, &[0.0, 1.0, 4.0, 7.0])?;
    stream.conv_backward_data(two, image, y.view_mut(whole)?, conv)?;
    stream.conv_backward_filter(image, image, y.view_at_mut(0, pixel)?, conv)?;
    expect(&stream, &y, &[30.0, 4.0, 6.0, 8.0])?;

    let (pool, mut largest) = (Pool::new(PoolMode::Max, [2, 2]).pads([0, 0]).strides([2, 2]), stream.alloc::<f32>(1)?);
    stream.pool(image, largest.view_mut(pool.output_shape(whole)?)?, pool)?;
    expect(&stream, &largest, &[4.0])?;
    stream.pool_backward(image, largest.view(pixel)?, two, y.view_mut(whole)?, pool)?;
    expect(&stream, &y, &[0.0, 0.0, 0.0, 2.0])
}

fn batch_norm() -> Result<()> {
    let (stream, x, mut y) = start()?;
    let (shape, number) = ([1, 1, 2, 2], |value: f32| stream.upload(&[value]));
    let (image, scale, bias) = (x.view(shape)?, number(4.0)?, number(1.0)?);
    stream.batch_norm(image, (&scale, &bias), (&bias, &scale), y.view_mut(shape)?, BatchNorm::new(0.0))?;
    expect(&stream, &y, &[1.0, 3.0, 5.0, 7.0])?;

    let (mut mean, mut inv_std, mut first, mut second) = (number(0.0)?, number(0.0)?, number(0.0)?, number(0.0)?);
    let options = BatchNorm::new(2.75).per_activation(false).running(&mut first, &mut second, 0.6);
    stream.batch_norm_training(image, (&scale, &bias), (&mut mean, &mut inv_std), y.view_mut(shape)?, options)?;
    expect(&stream, &y, &[-2.0, 0.0, 2.0, 4.0])?;
    expect(&stream, &first, &[1.5])?;
    expect(&stream, &second, &[1.0])?;
    let (saved, gradients) = ((&mean, &inv_std), (&mut first, &mut second));
    stream.batch_norm_backward((image, image), &scale, saved, gradients, y.view_mut(shape)?, BatchNorm::new(2.75))?;
    expect(&stream, &first, &[2.5])?;
    expect(&stream, &second, &[10.0])
}
