//! Prints a kernel as PTX, which the driver compiles and keeps in its own cache on disk.

use super::KERNEL;
use super::code::{Node, Primitive, Register, Transfer};
use super::lower::Kernel;
use super::subroutine::Subroutine;
use crate::backends::gpu::GROUP;

/// C's `fmodf`. With both numbers as integers times powers of two, it is a long division that takes 8 bits a turn.
const FMOD: &str = "
.func (.reg .b32 rest) remainder(.reg .b32 dividend, .reg .b32 divisor) {
.reg .pred p;
.reg .b32 x, y, x_exponent, y_exponent, gap, step;
abs.f32 x, dividend; abs.f32 y, divisor;
setp.lt.f32 p, x, y; selp.b32 rest, dividend, 0x7FFFFFFF, p;
setp.geu.or.f32 p, x, 0f7F800000, p; setp.leu.or.f32 p, y, 0f00000000, p;
@p ret;
and.b32 x_exponent, x, 0x7F800000; max.u32 x_exponent, x_exponent, 0x800000;
and.b32 y_exponent, y, 0x7F800000; max.u32 y_exponent, y_exponent, 0x800000;
sub.u32 x, x, x_exponent; add.u32 x, x, 0x800000;
sub.u32 y, y, y_exponent; add.u32 y, y, 0x800000;
sub.u32 gap, x_exponent, y_exponent; shr.u32 gap, gap, 23;
TURN:
min.u32 step, gap, 8; sub.u32 gap, gap, step;
shl.b32 x, x, step; rem.u32 x, x, y;
setp.ne.u32 p, gap, 0;
@p bra TURN;
cvt.rn.f32.u32 x, x; mul.rn.f32 x, x, 0f34000000; mul.rn.f32 x, x, y_exponent;
copysign.f32 rest, dividend, x;
ret;
}";

/// For compute capability `target` and newer ones, in the version of PTX that driver R535 has.
pub(super) fn print(kernel: &Kernel, target: u32) -> String {
    let Kernel { parameters, buffers, subroutines, body, tail, .. } = kernel;
    let mut nodes = subroutines.iter().flat_map(|subroutine| &subroutine.nodes).chain(tail);
    let fmod = if nodes.any(|node| node.primitive == Primitive::Fmod) { FMOD } else { "" };
    let declared: String = buffers.iter().map(|operand| format!(", .param .u64 buffer{operand}")).collect();
    let start = if target >= 90 { "griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" } else { "" };
    let (bytes, registers) = (4 * parameters.len(), registers(body.len() + tail.len()));
    let subroutines: String =
        subroutines.iter().enumerate().map(|(number, it)| subroutine(number, it, target)).collect();
    let [body, tail] = [(body, 0), (tail, body.len())].map(|(nodes, first)| Section { nodes, first, target }.print());
    format!(
        ".version 8.2
.target sm_{target}
.address_size 64{fmod}{subroutines}
.visible .entry {KERNEL}(.param .align 4 .b8 words[{bytes}]{declared}) .maxntid {GROUP}, 1, 1 {{
{registers}
{start}
mov.u32 %thread, %ctaid.y; mov.u32 %s, %nctaid.x; mov.u32 %t, %ctaid.x; mad.lo.u32 %thread, %thread, %s, %t;
mov.u32 %s, %ntid.x; mov.u32 %t, %tid.x; mad.lo.u32 %thread, %thread, %s, %t;
ld.param.u32 %s, [words]; setp.ge.u32 %q, %thread, %s;
@%q bra TAIL;
{body}ret;
TAIL:
ld.param.u32 %s, [words+4]; setp.ge.u32 %q, %thread, %s;
@%q ret;
{tail}ret;
}}
"
    )
}

fn registers(count: usize) -> String {
    format!(
        ".reg .pred %p<{count}>, %q;
.reg .b16 %low, %high;
.reg .b32 %r<{count}>, %x<{count}>, %y<{count}>, %z<{count}>, %w<{count}>, %thread, %s, %t;
.reg .b64 %l<{count}>, %address;"
    )
}

fn subroutine(number: usize, Subroutine { takes, gives, nodes, .. }: &Subroutine, target: u32) -> String {
    let arguments = [0, 1, 2].map(|argument| format!(".reg .{} argument{argument}", suffix(*takes, 'b'))).join(", ");
    let (gives, registers, code) =
        (suffix(*gives, 'b'), registers(nodes.len()), Section { nodes, first: 0, target }.print());
    format!("\n.func (.reg .{gives} result) subroutine{number}({arguments}) {{\n{registers}\n{code}}}")
}

struct Section<'a> {
    nodes: &'a [Node],
    /// The number of its first register.
    first: usize,
    target: u32,
}

/// The suffix of an instruction on a register, where `integer` is `u`, `s` or `b`.
fn suffix(register: Register, integer: char) -> String {
    match register {
        Register::Mask => "pred".into(),
        Register::Float => "f32".into(),
        Register::Long => format!("{integer}64"),
        _ => format!("{integer}32"),
    }
}

impl Section<'_> {
    fn print(&self) -> String {
        (0..self.nodes.len()).map(|place| self.instruction(place) + ";\n").collect()
    }

    fn name(&self, place: usize) -> String {
        let letter = match self.nodes[place].register {
            Register::Mask => 'p',
            Register::Long => 'l',
            _ => 'r',
        };
        format!("%{letter}{}", self.first + place)
    }

    /// The register that holds one word of a chunk.
    fn part(&self, place: usize, word: usize) -> String {
        format!("%{}{}", ['x', 'y', 'z', 'w'][word], self.first + place)
    }

    /// What sets `%address`, the suffix of the access, and its registers.
    fn transfer(&self, transfer: Transfer, offset: &str, word: impl Fn(usize) -> String) -> [String; 3] {
        let Transfer { operand, size, bytes } = transfer;
        let address = format!(
            "ld.param.u64 %address, [buffer{operand}]; cvta.to.global.u64 %address, %address; \
             mad.wide.u32 %address, {offset}, {size}, %address"
        );
        if bytes <= 4 {
            return [address, format!("u{}", 8 * bytes), word(0)];
        }
        [
            address,
            format!("v{}.u32", bytes / 4),
            format!("{{{}}}", (0..bytes / 4).map(word).collect::<Vec<_>>().join(", ")),
        ]
    }

    fn instruction(&self, place: usize) -> String {
        use Primitive::*;
        let Node { primitive, register, ref arguments } = self.nodes[place];
        let names: Vec<_> = arguments.iter().map(|&argument| self.name(argument)).collect();
        let (result, from) = (self.name(place), arguments.first().map_or(register, |&it| self.nodes[it].register));
        let letter = |signed| if signed { 's' } else { 'u' };
        let (own, bits, is_float) = (suffix(register, 'u'), suffix(register, 'b'), register == Register::Float);
        // A float instruction that names its rounding is never fused with another.
        let rounding = if is_float { ".rn" } else { "" };
        let opcode = match primitive {
            Add => format!("add{rounding}.{own}"),
            Sub => format!("sub{rounding}.{own}"),
            Mul => format!("mul{}.{own}", if is_float { ".rn" } else { ".lo" }),
            Div => format!("div{rounding}.{own}"),
            MulHigh => "mul.hi.u32".into(),
            Fma => "fma.rn.f32".into(),
            Neg => "neg.f32".into(),
            Abs => "abs.f32".into(),
            Sqrt => "sqrt.rn.f32".into(),
            Floor => "cvt.rmi.f32.f32".into(),
            Trunc => "cvt.rzi.f32.f32".into(),
            Rint => "cvt.rni.f32.f32".into(),
            FastExp2 => "ex2.approx.ftz.f32".into(),
            FastReciprocal => "rcp.approx.ftz.f32".into(),
            And => format!("and.{bits}"),
            Or => format!("or.{bits}"),
            Xor => format!("xor.{bits}"),
            Not => "not.pred".into(),
            Shl => format!("shl.{bits}"),
            Shr { signed } => format!("shr.{}", suffix(register, letter(signed))),
            CountOnes => "popc.b32".into(),
            LeadingZeros => "clz.b32".into(),
            Less { signed } => format!("setp.lt.{}", suffix(from, letter(signed))),
            AtMost => "setp.le.f32".into(),
            Equal => format!("setp.eq.{}", suffix(from, 'u')),
            Reinterpret => "mov.b32".into(),
            Resize { signed } => format!("cvt.{}.{}", suffix(register, letter(signed)), suffix(from, letter(signed))),
            ToFloat { signed } => format!("cvt.rn.f32.{}", suffix(from, letter(signed))),
            ToInteger { signed } => format!("cvt.rzi.{}.f32", suffix(register, letter(signed))),
            Literal(number) => return format!("mov.b{} {result}, {number:#x}", &own[1..]),
            Parameter(word) => return format!("ld.param.u32 {result}, [words+{}]", 4 * word),
            Thread => return format!("mov.b32 {result}, %thread"),
            Fmod => return format!("call ({result}), remainder, ({}, {})", names[0], names[1]),
            Call(number) => return format!("call ({result}), subroutine{number}, ({})", names.join(", ")),
            Argument(number) => return format!("mov.{bits} {result}, argument{number}"),
            Return => return format!("mov.{} result, {}; ret", suffix(from, 'b'), names[0]),
            Select => return format!("selp.{bits} {result}, {}, {}, {}", names[1], names[2], names[0]),
            WidenF16(half) => {
                return format!(
                    "mov.b32 {{%low, %high}}, {}; cvt.f32.f16 {result}, {}",
                    names[0],
                    ["%low", "%high"][half]
                );
            }
            PackF16 if self.target < 80 => {
                let (low, high) = (&names[0], &names[1]);
                return format!(
                    "cvt.rn.f16.f32 %low, {low}; cvt.rn.f16.f32 %high, {high}; mov.b32 {result}, {{%low, %high}}"
                );
            }
            PackF16 => return format!("cvt.rn.f16x2.f32 {result}, {}, {}", names[1], names[0]),
            PackBf16 => return format!("cvt.rn.bf16x2.f32 {result}, {}, {}", names[1], names[0]),
            Load(transfer) => {
                let [address, suffix, words] = self.transfer(transfer, &names[0], |word| self.part(place, word));
                return format!("{address}; ld.global.{suffix} {words}, [%address]");
            }
            LoadsAreIssued => return "bar.warp.sync 0xffffffff".into(),
            Part(word) => return format!("mov.b32 {result}, {}", self.part(arguments[0], word)),
            Store(transfer) => {
                let [address, suffix, words] = self.transfer(transfer, &names[0], |word| names[1 + word].clone());
                return format!("{address}; st.global.{suffix} [%address], {words}");
            }
        };
        format!("{opcode} {result}, {}", names.join(", "))
    }
}
