"""What `import graphrewrite` offers: the API, and what a plugin needs to write a rule or an operator."""

from graphrewrite.api import compile, load, optimize, profile, quantize, run, save
from graphrewrite.core.builder import Builder
from graphrewrite.core.chains import Chain
from graphrewrite.core.errors import GraphRewriteError, MatcherError, ModelError, RequestError
from graphrewrite.core.executor import Executor
from graphrewrite.core.foreign import attributes_of
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Faithfulness, GraphMatcher, Matcher, require
from graphrewrite.core.node import Parameters, Value, operator
from graphrewrite.core.notation import analysis
from graphrewrite.core.patterns import AnyOf, Const, Maybe, Op, Rest, Through
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.transform import transform
from graphrewrite.core.types import DType, Layout, QRec, QType, TensorType
from graphrewrite.plugins import load_plugin
from graphrewrite.rules import rule
from graphrewrite.samples import load_samples

__all__ = [
    "AnyOf", "Builder", "Chain", "Const", "DType", "Executor", "Faithfulness", "GraphMatcher", "GraphRewriteError",
    "Layout", "Matcher", "MatcherError", "Maybe", "ModelError", "NNGraph", "Op", "Parameters", "QRec", "QType",
    "RequestError", "Rest", "TensorType", "Through", "Value", "analysis", "attributes_of", "compile", "constant",
    "load", "load_plugin", "load_samples", "operator", "optimize", "placeholder", "profile", "quantize", "require",
    "rule", "run", "save", "transform",
]  # fmt: skip
