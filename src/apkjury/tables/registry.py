"""The public tables that load by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataFile:
    location: str
    """Repository, commit and path on GitHub."""
    sha256: str

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]


@dataclass(frozen=True)
class Dataset:
    name: str
    files: tuple[DataFile, ...]
    """Several files hold other columns of the same rows."""
    features: int
    benign: int
    malware: int
    credit: str
    terms: str
    caveat: str = ""


_DATASETS = (
    Dataset(
        name="drebin",
        files=(
            DataFile(
                "Malware-Hunter/datasets/4b4f2762b4b3035435a94fafb52803f6c6dd423c/"
                "originais/Android_Malware_Dataset_for_Machine_Learning.zip",
                "f996217fd14b2efd0132bd49f504bb13fb5b774708814604db2f6d145f1b4f62",
            ),
        ),
        features=215,
        benign=9_476,
        malware=5_560,
        credit="Yerima and Sezer, doi:10.6084/m9.figshare.5854653; apps of Arp et al. 2014",
        terms="CC BY 4.0, according to third parties",
    ),
    Dataset(
        name="malgenome",
        files=(
            DataFile(
                "officialarijit/DW-FedAvg/53b027320aad18eb95bb0fe1d9833c9298266034/"
                "data/malgenome.csv",
                "c4bb0662c6dca005284de072fa966ba0945bbfba9ee9ee1eeb49dbf552d17242",
            ),
        ),
        features=215,
        benign=2_539,
        malware=1_260,
        credit="Yerima and Sezer, figshare article 5854590; apps of Zhou and Jiang 2012",
        terms="Not known; ask the authors",
    ),
    Dataset(
        name="tuandromd",
        files=(
            DataFile(
                "officialarijit/DW-FedAvg/53b027320aad18eb95bb0fe1d9833c9298266034/"
                "data/TUANDROMD.csv",
                "19062188ece9d236389b1ab1f45c18d09c4195e1e176385ebbc12bdf3a4dbf61",
            ),
        ),
        features=241,
        benign=899,
        malware=3_565,
        credit="Borah and Bhattacharyya, doi:10.24432/C5560H",
        terms="CC BY 4.0, according to third parties",
        caveat="Only 660 of its 4,464 rows are distinct.",
    ),
    Dataset(
        name="kronodroid",
        files=(
            DataFile(
                "Malware-Hunter/SBSeg23-XAI/33e68a0a11f217b88637821f6eb186940896ceb9/"
                "kronodroid_real_device.csv.zip",
                "a5240295bed8eead323b16afa95d57ec860caeed13708c7a7875f022f43ee234",
            ),
        ),
        features=286,
        benign=36_755,
        malware=41_382,
        credit="Guerra-Manzanares, Bahsi and Nomm, doi:10.1016/j.cose.2021.102399; "
        "0/1 form by Malware-Hunter",
        terms="For research, with citation",
        caveat="This copy has 286 of the published 463 columns, all reduced to 0/1; 131 are "
        "system calls, which no APK reveals.",
    ),
    Dataset(
        name="md46k",
        files=(
            DataFile(
                "Malware-Hunter/sbseg22-feature-selection/4803d3dc554d5824d7e79c32adc1fcce4e5d86ea/"
                "datasets/md46k_permissions.csv.zip",
                "c6489afefbd72524326108b995950cc1e170f26ddcc2d45490a98bc974aa0d5a",
            ),
            DataFile(
                "Malware-Hunter/sbseg22-feature-selection/3e0bd987a778c40a7f9c64eab0771aba0f48701e/"
                "datasets/motodroid_intents.csv.zip",
                "eda82ab1a2057cb6f65df0a24e11a4b383b8336f77d08a2353b0db0cd4e6273c",
            ),
        ),
        features=1524,
        benign=43_827,
        malware=2_843,
        credit="Malware-Hunter; AndroZoo apps from 2018 on, labelled by VirusTotal",
        terms="CC BY 4.0, according to a sibling repository",
        caveat="Only 6% of its apps are malware, so accuracy says little.",
    ),
    Dataset(
        name="naticusdroid",
        files=(
            DataFile(
                "ZahrizhalAli/naticusdroid-dsi/c7c9d799d35436a2500de6b0eafb4b9b4c26a394/"
                "data/training.csv",
                "cbac69f360e5b28720788e546d8f6f1975ac13cbbfa84919ea2406fc20bc21e2",
            ),
        ),
        features=86,
        benign=10_270,
        malware=10_261,
        credit="Mathur et al., doi:10.24432/C5FS64",
        terms="CC BY 4.0, according to third parties",
        caveat="This copy has 70% of the published rows.",
    ),
)
REGISTRY = {dataset.name: dataset for dataset in _DATASETS}
