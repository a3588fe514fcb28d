//! Turns tokens into an expression by precedence climbing. It looks at each token once, and resolves names as it goes.

use super::functions::{FUNCTIONS, Function};
use super::lexer::Token;
use super::syntax::{Expression, LOOPS, Loop, Operator};
use super::value::{Arithmetic, Comparison, Value};
use crate::error::{Result, quote, refuse};

const MAX_DEPTH: usize = 64;
/// The variables that a predicate has, in the order in which the evaluator binds them.
const POINTERS: [&str; 3] = ["#", "#index", "#acc"];

/// How tightly an operator binds, from loosest to tightest. The order is expr-lang's.
mod precedence {
    pub const PIPE: u8 = 0;
    pub const OR: u8 = 1;
    pub const AND: u8 = 2;
    pub const COMPARISON: u8 = 3;
    pub const RANGE: u8 = 4;
    pub const SUM: u8 = 5;
    pub const NOT: u8 = 6;
    pub const PRODUCT: u8 = 7;
    pub const SIGN: u8 = 8;
    pub const POWER: u8 = 9;
    pub const COALESCE: u8 = 10;
}

/// What can stand between two operands.
#[derive(Clone, Copy, PartialEq)]
enum Infix {
    Pipe,
    Compare(Comparison),
    Plain(Operator),
    /// `!=` and `not in`.
    Negated(Operator),
}

fn infix(token: Token) -> Option<(Infix, u8)> {
    let arithmetic = |arithmetic| Infix::Plain(Operator::Arithmetic(arithmetic));
    let Token::Symbol(symbol) = token else { return None };
    Some(match symbol {
        "|" => (Infix::Pipe, precedence::PIPE),
        "or" | "||" => (Infix::Plain(Operator::Or), precedence::OR),
        "and" | "&&" => (Infix::Plain(Operator::And), precedence::AND),
        "==" => (Infix::Plain(Operator::Equal), precedence::COMPARISON),
        "!=" => (Infix::Negated(Operator::Equal), precedence::COMPARISON),
        "in" => (Infix::Plain(Operator::In), precedence::COMPARISON),
        "not" => (Infix::Negated(Operator::In), precedence::COMPARISON),
        "<" => (Infix::Compare(Comparison::Less), precedence::COMPARISON),
        "<=" => (Infix::Compare(Comparison::LessOrEqual), precedence::COMPARISON),
        ">" => (Infix::Compare(Comparison::Greater), precedence::COMPARISON),
        ">=" => (Infix::Compare(Comparison::GreaterOrEqual), precedence::COMPARISON),
        ".." => (Infix::Plain(Operator::Range), precedence::RANGE),
        "+" => (arithmetic(Arithmetic::Add), precedence::SUM),
        "-" => (arithmetic(Arithmetic::Subtract), precedence::SUM),
        "*" => (arithmetic(Arithmetic::Multiply), precedence::PRODUCT),
        "/" => (arithmetic(Arithmetic::Divide), precedence::PRODUCT),
        "%" => (arithmetic(Arithmetic::Remainder), precedence::PRODUCT),
        "**" | "^" => (arithmetic(Arithmetic::Power), precedence::POWER),
        "??" => (Infix::Plain(Operator::Coalesce), precedence::COALESCE),
        _ => return None,
    })
}

pub fn parse<'a>(tokens: Vec<Token<'a>>, triggers: &'a [&'a str]) -> Result<Expression> {
    let mut parser = Parser { tokens, position: 0, triggers, variables: Vec::new(), depth: 0 };
    let expression = parser.expression()?;
    parser.accept(";");
    if parser.peek() != Token::End {
        return parser.unexpected("an operator");
    }
    Ok(expression)
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    triggers: &'a [&'a str],
    /// The variables in scope, from the outermost.
    variables: Vec<&'a str>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens.get(self.position).copied().unwrap_or(Token::End)
    }

    fn accept(&mut self, symbol: &str) -> bool {
        let found = self.peek() == Token::Symbol(symbol);
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.accept(symbol) { Ok(()) } else { self.unexpected(&quote(symbol)) }
    }

    fn expect_name(&mut self) -> Result<&'a str> {
        let Token::Name(name) = self.peek() else { return self.unexpected("a name") };
        self.position += 1;
        Ok(name)
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        refuse!("it does not parse: expected {wanted}, but found {}", self.peek().describe())
    }

    /// Every recursion of the parser passes through here.
    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<Expression>) -> Result<Expression> {
        if self.depth == MAX_DEPTH {
            refuse!("it nests more than {MAX_DEPTH} deep");
        }
        self.depth += 1;
        let expression = parse(self);
        self.depth -= 1;
        expression
    }

    fn expression(&mut self) -> Result<Expression> {
        self.nested(|parser| match parser.peek() {
            Token::Symbol("let") => parser.binding(),
            Token::Symbol("if") => parser.if_else(),
            _ => parser.ternary(),
        })
    }

    /// `let name = value; body`
    fn binding(&mut self) -> Result<Expression> {
        self.expect("let")?;
        let name = self.expect_name()?;
        if self.triggers.contains(&name) || self.variables.contains(&name) {
            refuse!("let cannot define {} a second time; choose another name", quote(name));
        }
        self.expect("=")?;
        let value = self.expression()?.into();
        self.expect(";")?;
        self.variables.push(name);
        let body = self.expression()?.into();
        self.variables.pop();
        Ok(Expression::Let { value, body })
    }

    /// `if condition { then } else { otherwise }`
    fn if_else(&mut self) -> Result<Expression> {
        self.expect("if")?;
        let condition = self.expression()?.into();
        let then = self.block()?.into();
        self.expect("else")?;
        let otherwise = if self.peek() == Token::Symbol("if") { self.expression()? } else { self.block()? };
        Ok(Expression::If { condition, then, otherwise: otherwise.into() })
    }

    fn block(&mut self) -> Result<Expression> {
        self.expect("{")?;
        let inside = self.expression()?;
        self.expect("}")?;
        Ok(inside)
    }

    /// `condition ? then : otherwise`, `condition ?: otherwise`, or no more than the condition.
    fn ternary(&mut self) -> Result<Expression> {
        let condition = self.operators(precedence::PIPE)?;
        if !self.accept("?") {
            return Ok(condition);
        }
        let then =
            if self.peek() == Token::Symbol(":") { Expression::Literal(Value::Bool(true)) } else { self.expression()? };
        self.expect(":")?;
        Ok(Expression::If { condition: condition.into(), then: then.into(), otherwise: self.expression()?.into() })
    }

    /// Operands, and the operators between them that bind at least as tightly as `loosest`.
    fn operators(&mut self, loosest: u8) -> Result<Expression> {
        const COALESCE: Infix = Infix::Plain(Operator::Coalesce);
        let mut left = self.operand()?;
        let mut previous = None;
        while let Some((operator, level)) = infix(self.peek()).filter(|(_, level)| *level >= loosest) {
            if previous == Some(COALESCE) && !matches!(operator, COALESCE | Infix::Pipe) {
                let other = self.peek().describe();
                refuse!("?? cannot be followed by {other} without parentheses; write (a ?? 0) + b, or a ?? (0 + b)");
            }
            self.position += 1;
            let continues_comparison = matches!(previous, Some(Infix::Compare(_)));
            left = self.operation(left, operator, level, continues_comparison)?;
            previous = Some(operator);
        }
        Ok(left)
    }

    /// Reads what follows `operator`, and joins it to `left`.
    fn operation(&mut self, left: Expression, operator: Infix, level: u8, chained: bool) -> Result<Expression> {
        if operator == Infix::Negated(Operator::In) {
            self.expect("in")?;
        }
        // Only powers group from the right.
        let tighter = if level == precedence::POWER { level } else { level + 1 };
        let mut right = || self.nested(|parser| parser.operators(tighter));
        Ok(match (operator, left) {
            (Infix::Plain(operator), left) => Expression::Binary(operator, left.into(), right()?.into()),
            (Infix::Negated(operator), left) => {
                Expression::Not(Expression::Binary(operator, left.into(), right()?.into()).into())
            }
            (Infix::Compare(comparison), Expression::Compare(first, mut rest)) if chained => {
                rest.push((comparison, right()?));
                Expression::Compare(first, rest)
            }
            (Infix::Compare(comparison), left) => Expression::Compare(left.into(), vec![(comparison, right()?)]),
            (Infix::Pipe, left) => {
                let name = self.expect_name()?;
                self.call(name, Some(left))?
            }
        })
    }

    fn operand(&mut self) -> Result<Expression> {
        if self.accept("not") || self.accept("!") {
            return Ok(Expression::Not(self.nested(|parser| parser.operators(precedence::NOT))?.into()));
        }
        for (symbol, factor) in [("-", -1), ("+", 1)] {
            if self.accept(symbol) {
                let number = self.nested(|parser| parser.operators(precedence::SIGN))?;
                let multiply = Operator::Arithmetic(Arithmetic::Multiply);
                return Ok(Expression::Binary(multiply, integer(factor).into(), number.into()));
            }
        }
        let mut operand = self.primary()?;
        while self.accept("[") {
            operand = self.subscript(operand)?;
        }
        Ok(operand)
    }

    fn primary(&mut self) -> Result<Expression> {
        let token = self.peek();
        self.position += 1;
        match token {
            Token::Number(text) => number(text).map(Expression::Literal),
            Token::Symbol("true") => Ok(Expression::Literal(Value::Bool(true))),
            Token::Symbol("false") => Ok(Expression::Literal(Value::Bool(false))),
            Token::Symbol("nil") => Ok(Expression::Literal(Value::Nil)),
            Token::Symbol("(") => self.expression().and_then(|inside| self.expect(")").map(|()| inside)),
            Token::Symbol("[") => self.items("]").map(Expression::List),
            Token::Name("$env") => self.quoted_trigger(),
            Token::Name(name) if self.peek() == Token::Symbol("(") => self.call(name, None),
            Token::Name(name) | Token::Pointer(name) => self.resolve(name),
            Token::String(_) => refuse!("strings are not supported, except for a trigger's name in $env[\"my-name\"]"),
            Token::Symbol("{") => refuse!("maps are not supported; use a list, like [a, b]"),
            Token::Symbol(_) | Token::End => {
                self.position -= 1;
                self.unexpected("a value")
            }
        }
    }

    /// Expressions with commas between them, up to and including `closer`.
    fn items(&mut self, closer: &str) -> Result<Vec<Expression>> {
        let mut items = Vec::new();
        while !self.accept(closer) {
            items.push(self.expression()?);
            if !self.accept(",") {
                self.expect(closer)?;
                break;
            }
        }
        Ok(items)
    }

    /// What follows the `[` of `list[position]` or `list[from:to]`.
    fn subscript(&mut self, list: Expression) -> Result<Expression> {
        let from = if self.peek() == Token::Symbol(":") { integer(0) } else { self.expression()? };
        let call = if self.accept(":") {
            let to = if self.peek() == Token::Symbol("]") { integer(i64::MAX) } else { self.expression()? };
            Expression::Call(Function::Slice, vec![list, from, to])
        } else {
            Expression::Call(Function::Index, vec![list, from])
        };
        self.expect("]")?;
        Ok(call)
    }

    /// What follows `$env` in `$env["my-name"]` or `$env.name`.
    fn quoted_trigger(&mut self) -> Result<Expression> {
        if self.accept(".") || self.accept("?.") {
            let name = self.expect_name()?;
            return self.trigger(name);
        }
        self.expect("[")?;
        let Token::String(name) = self.peek() else { return self.unexpected("a trigger's name in quotes") };
        self.position += 1;
        self.expect("]")?;
        self.trigger(name)
    }

    fn resolve(&self, name: &str) -> Result<Expression> {
        match self.variables.iter().rposition(|variable| *variable == name) {
            Some(position) => Ok(Expression::Variable(position)),
            None if name.starts_with('#') => {
                refuse!("{} has no meaning here; a predicate may use #, #index and #acc", quote(name))
            }
            None => self.trigger(name),
        }
    }

    fn trigger(&self, name: &str) -> Result<Expression> {
        if let Some(position) = self.triggers.iter().position(|trigger| *trigger == name) {
            return Ok(Expression::Trigger(position));
        }
        let hint = match self.triggers.iter().find(|trigger| trigger.contains(['-', '.']) && trigger.starts_with(name))
        {
            Some(trigger) => format!("; write $env[{}]", quote(trigger)),
            None => String::new(),
        };
        let mut names = self.triggers.join(", ");
        names.truncate(names.floor_char_boundary(256));
        refuse!("{} is neither a named trigger ({names}) nor a variable{hint}", quote(name))
    }

    /// The arguments of `name`. In `x | name(y)`, the first one is `piped`.
    fn call(&mut self, name: &str, piped: Option<Expression>) -> Result<Expression> {
        self.expect("(")?;
        if let Some((_, kind)) = LOOPS.iter().find(|(known, _)| *known == name) {
            return self.loop_call(*kind, piped);
        }
        let Some((_, function, counts)) = FUNCTIONS.iter().find(|(known, ..)| *known == name) else {
            let names: Vec<_> = FUNCTIONS.iter().map(|row| row.0).chain(LOOPS.iter().map(|row| row.0)).collect();
            refuse!("the function {} is not supported; podfit has {}", quote(name), names.join(", "));
        };
        if *function == Function::Sort {
            return self.sort_call(piped);
        }
        let arguments: Vec<_> = piped.into_iter().chain(self.items(")")?).collect();
        if !counts.contains(&arguments.len()) {
            refuse!("{name} cannot take {} arguments", arguments.len());
        }
        Ok(Expression::Call(*function, arguments))
    }

    /// The first argument of a call, and whether another follows it.
    fn first_argument(&mut self, piped: Option<Expression>) -> Result<(Expression, bool)> {
        let (first, may_continue) = match piped {
            Some(piped) => (piped, true),
            None => (self.expression()?, self.accept(",")),
        };
        Ok((first, may_continue && self.peek() != Token::Symbol(")")))
    }

    /// `sort(list)`, `sort(list, "asc")` or `sort(list, "desc")`.
    fn sort_call(&mut self, piped: Option<Expression>) -> Result<Expression> {
        let (list, has_order) = self.first_argument(piped)?;
        let mut sorted = Expression::Call(Function::Sort, vec![list]);
        if has_order {
            match self.peek() {
                Token::String("asc") => {}
                Token::String("desc") => sorted = Expression::Call(Function::Reverse, vec![sorted]),
                _ => return self.unexpected(r#""asc" or "desc""#),
            }
            self.position += 1;
        }
        self.expect(")")?;
        Ok(sorted)
    }

    fn loop_call(&mut self, kind: Loop, piped: Option<Expression>) -> Result<Expression> {
        let (list, has_predicate) = self.first_argument(piped)?;
        let outer = self.variables.len();
        self.variables.extend(POINTERS);
        let predicate = match (has_predicate, kind) {
            (true, _) if self.peek() == Token::Symbol("{") => self.block()?,
            (true, _) => self.expression()?,
            (false, Loop::Count | Loop::Sum) => self.resolve("#")?,
            (false, _) => return self.unexpected("a predicate such as # > 0"),
        };
        self.variables.truncate(outer);
        let has_initial = self.accept(",") && kind == Loop::Reduce && self.peek() != Token::Symbol(")");
        let initial = if has_initial { Some(self.expression()?.into()) } else { None };
        self.expect(")")?;
        Ok(Expression::Loop { kind, list: list.into(), predicate: predicate.into(), initial })
    }
}

fn integer(number: i64) -> Expression {
    Expression::Literal(Value::Integer(number))
}

/// Reads `12`, `1_000`, `1.5e3`, `0x1f`, `0o17` or `0b11`. A leading zero alone does not make a number octal.
fn number(text: &str) -> Result<Value> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    let in_base = |digits, base| i64::from_str_radix(digits, base).ok().map(Value::Integer);
    let value = match digits.split_at_checked(2) {
        Some(("0x", rest)) => in_base(rest, 16),
        Some(("0o", rest)) => in_base(rest, 8),
        Some(("0b", rest)) => in_base(rest, 2),
        _ if digits.contains(['.', 'e']) => {
            digits.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float)
        }
        _ => in_base(&digits, 10),
    };
    match value {
        Some(value) => Ok(value),
        None => refuse!("it does not parse: {} is not a number, or is too large", quote(text)),
    }
}
