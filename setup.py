"""Package sed_nb from the facts in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithStarter(build_py):
    """Also ship the users' notebooks and the manifest, which `sed-nb init` hands out."""

    def run(self) -> None:
        super().run()
        for source in [Path("data_manifest.csv"), *Path("nbs").glob("*.ipynb")]:
            target = Path(self.build_lib, "sed_nb", "starter", source)
            self.mkpath(str(target.parent))
            self.copy_file(str(source), str(target))


parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    version=settings["version"],
    description=settings["description"],
    packages=find_packages(include=["sed_nb*"]),
    install_requires=settings["requirements"].split(),
    extras_require={
        name: settings[f"{name}_requirements"].split()
        for name in ("download", "embeddings", "site", "dev")
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
    cmdclass={"build_py": BuildWithStarter},
)
