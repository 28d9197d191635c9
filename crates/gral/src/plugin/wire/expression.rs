//! The C form of a fused expression.

use super::{Encoded, Reader, Wire};
use crate::backend::codes::Code;
use crate::backend::{Expression, Instruction, Tensor};

const INSTRUCTIONS: usize = Expression::MAX_INSTRUCTIONS;
const OPERANDS: usize = Expression::MAX_OPERANDS;
const CONSTANTS: usize = Expression::MAX_CONSTANTS;

fn pack(instruction: Instruction) -> u64 {
    let bytes: &[u8] = match instruction {
        Instruction::Load(operand) => &[1, operand],
        Instruction::Index(operand) => &[2, operand],
        Instruction::Constant(constant, value_type) => &[3, constant, value_type.code() as u8],
        Instruction::Cast(value, dtype) => &[4, value, dtype.code() as u8],
        Instruction::Apply(operator, of, [a, b, c]) => &[5, operator.code() as u8, of.code() as u8, a, b, c],
        Instruction::Store(operand, value) => &[6, operand, value],
    };
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn unpack(word: u64) -> Option<Instruction> {
    let [kind, first, second, a, b, c, ..] = word.to_le_bytes();
    Some(match kind {
        1 => Instruction::Load(first),
        2 => Instruction::Index(first),
        3 => Instruction::Constant(first, Code::from_code(second.into())?),
        4 => Instruction::Cast(first, Code::from_code(second.into())?),
        5 => Instruction::Apply(Code::from_code(first.into())?, Code::from_code(second.into())?, [a, b, c]),
        6 => Instruction::Store(first, second),
        _ => return None,
    })
}

impl Wire for Expression {
    const WORDS: usize = INSTRUCTIONS + OPERANDS * Tensor::WORDS + 1 + CONSTANTS;

    fn put(&self, encoded: &mut Encoded) {
        (0..INSTRUCTIONS).for_each(|place| encoded.push(self.instructions().get(place).copied().map_or(0, pack)));
        (0..OPERANDS).for_each(|place| self.operands().get(place).copied().put(encoded));
        self.constants().len().put(encoded);
        (0..CONSTANTS).for_each(|place| encoded.push(self.constants().get(place).copied().unwrap_or(0)));
    }

    fn take(reader: &mut Reader<'_>) -> Option<Self> {
        let mut expression = Self::empty();
        for &word in reader.0.split_off(..INSTRUCTIONS)?.iter().take_while(|&&word| word != 0) {
            expression.instructions.push(unpack(word)?)?;
        }
        for _ in 0..OPERANDS {
            if let Some(operand) = <Option<Tensor> as Wire>::take(reader)? {
                expression.operands.push(operand)?;
            }
        }
        let count = usize::take(reader)?;
        for &constant in reader.0.split_off(..CONSTANTS)?.get(..count)? {
            expression.constants.push(constant)?;
        }
        Some(expression)
    }

    fn c_name() -> String {
        "gral_expression".into()
    }

    fn c_definition(contract: u32) -> String {
        if contract < 2 {
            return String::new();
        }
        format!(
            "typedef struct {{
    /* From the low byte up, each has its kind and then the fields of that variant of `Instruction`. The kinds are
     * 1 Load, 2 Index, 3 Constant, 4 Cast, 5 Apply and 6 Store. After the last instruction they are 0. */
    uint64_t instructions[{INSTRUCTIONS}];
    gral_tensor operands[{OPERANDS}];
    uint64_t constant_count;
    uint64_t constants[{CONSTANTS}];
}} gral_expression;
"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::{decode, encode};
    use super::*;
    use crate::DType;
    use crate::backend::{CONTRACT_VERSION, FusedOp, Memory, Op};
    use crate::operator::{Operator, ValueType};

    #[test]
    fn every_kind_of_instruction_survives_the_trip() {
        let mut expression = Expression::empty();
        let instructions = [
            Instruction::Load(0),
            Instruction::Index(1),
            Instruction::Constant(1, ValueType::I64),
            Instruction::Cast(0, DType::I64),
            Instruction::Apply(Operator::Normal, ValueType::I64, [3, 2, 1]),
            Instruction::Store(0, 4),
        ];
        instructions.into_iter().for_each(|instruction| _ = expression.instructions.push(instruction));
        expression.operands.push(Tensor::flat(Memory { handle: 7, offset: 2 }, DType::F16, 5));
        expression.operands.push(Tensor::flat(Expression::NOWHERE, DType::I64, 5));
        [u64::MAX, 0].into_iter().for_each(|constant| _ = expression.constants.push(constant));
        let op = Op::from(FusedOp { expression });
        assert_eq!(format!("{:?}", decode(encode(&op, CONTRACT_VERSION).words()).unwrap()), format!("{op:?}"));
    }
}
