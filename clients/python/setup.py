"""JetPack 4's pip reads no pyproject.toml."""

from setuptools import setup

setup(
    name="stoker-app",
    version="0.2.0",
    description="Follows the TensorRT engines that Stoker keeps, and confirms them",
    license="MIT",
    py_modules=["stoker_app"],
    python_requires=">=3.6",
)
