"""The sections of a raw file in their order, and the fields of each that are read, by revision.

A layout has one string for each line of a record. `PT=9999` has a default, `_` is a field that is not read, and `STAT`
is whichever field is 0 for equipment that is out of service. Fields after the last one named are not read either.
"""

Layout = list[str]

REVISIONS = range(29, 36)
#: A file that ends without its closing Q may leave these out.
OPTIONAL = ("GNE device", "induction machine", "substation")
#: The most fields in records that change no optimum. More show that a section is missing before them.
BOOKKEEPING = {"area": 8, "multi-section line": 13, "zone": 5, "inter-area transfer": 4, "owner": 5}
SUBSTATION = {
    "node": ["NI _ I STAT=1 VM=nan VA=nan"],
    "substation switch": ["NI NJ _ _ _ STAT=1"],
    "terminal": ["I NI TYPE A= B= C="],
}


def sections(revision: int) -> dict[str, Layout]:
    def since(first: int, fields: str, before: str = "") -> str:
        return fields if revision >= first else before

    def winding(n: int) -> str:
        control = f"COD{n}=0 _ {since(35, '_')} RMA{n}=nan RMI{n}=nan _ _ NTP{n}=33 TAB{n}=0"
        return f"WINDV{n}=0 NOMV{n}=0 ANG{n}=0 RATA{n}=0 RATB{n}=0 RATC{n}=0 {more_ratings} {control}"

    def bridge(end: str) -> str:
        tap = f"TR{end}=1 TAP{end}=1 _ _ _ _ {since(35, '_')} _ _ _"
        return f"IP{end} NB{end} ANMX{end} ANMN{end} RC{end} XC{end} EBAS{end} {tap} XCAP{end}=0"

    def converter(n: int) -> str:
        losses = f"ALOSS{n}=0 BLOSS{n}=0 MINLOSS{n}=0"
        limits = f"SMAX{n}=0 IMAX{n}=0 _ MAXQ{n}=9999 MINQ{n}=-9999"
        return f"IBUS{n} TYPE{n} MODE{n}=1 DCSET{n}=0 ACSET{n}=1 {losses} {limits} REMOT{n}=0"

    more_ratings, owners = since(34, "_ " * 9), "_ " * 8
    ratings = f"RATA=0 RATB=0 RATC=0 {more_ratings}"
    where = since(31, "AREA=1 ZONE=1 _ VM=1 VA=0 NVHI=1.1 NVLO=0.9", "GL=0 BL=0 AREA=1 ZONE=1 VM=1 VA=0")
    layouts = {
        "bus": [f"NUMBER NAME= BASKV=0 IDE=1 {where}"],
        "load": ["I ID=1 STAT=1 _ _ PL=0 QL=0 IP=0 IQ=0 YP=0 YQ=0 " + since(34, "_ _ _ DGENP=0 DGENQ=0 DGENM=0")],
        "fixed shunt": ["I ID=1 STAT=1 GL=0 BL=0"],
        "generator": [
            f"I ID=1 PG=0 QG=0 QT=9999 QB=-9999 VS=1 IREG=0 {since(35, '_')} MBASE=0 _ _ _ _ _ STAT=1 _ "
            f"PT=9999 PB=-9999 {since(35, '_')} {owners} WMOD=0 WPF=1"
        ],
        "branch": [f"I J CKT=1 R=0 X B=0 {since(34, 'NAME=')} {ratings} GI=0 BI=0 GJ=0 BJ=0 STAT=1"],
        "switching device": [f"I J CKT=1 X=0.0001 {ratings} STAT=1 _ _ _ NAME="],
        "transformer": [
            f"I J K=0 CKT=1 CW=1 CZ=1 CM=1 MAG1=0 MAG2=0 _ NAME= STAT=1 {owners} _ {since(35, 'ZCOD=0')}",
            "R1-2=0 X1-2 SBASE1-2=0 R2-3=0 X2-3 SBASE2-3=0 R3-1=0 X3-1 SBASE3-1=0 VMSTAR=1 ANSTAR=0",
            *map(winding, (1, 2, 3)),
        ],
        "area": ["NUMBER _ _ _ NAME="],
        "two-terminal DC line": ["NAME STAT=0 RDC SETVL VSCHD VCMOD=0 RCOMP=0", bridge("R"), bridge("I")],
        "VSC DC line": ["NAME STAT=1 RDC", converter(1), converter(2)],
        "impedance correction table": [""],
        "multi-terminal DC line": ["NAME NCONV NDCBS NDCLN STAT=0"],
        "multi-section line": [""],
        "zone": ["NUMBER NAME="],
        "inter-area transfer": [""],
        "owner": [""],
        "FACTS device": [f"NAME I J=0 STAT=1 _ _ VSET=1 SHMX=9999 {'_ ' * 11} REMOT=0"],
        "switched shunt": switched_shunt(revision),
        "GNE device": ["NAME", "STAT=1"],
        "induction machine": ["I ID=1 STAT=1"],
        "substation": ["_ NAME= LATI=0 LONG=0"],
    }
    order = list(layouts)
    if revision < 31:
        order.insert(order.index("impedance correction table"), order.pop(order.index("switched shunt")))
    first = {"fixed shunt": 31, "GNE device": 31, "induction machine": 33, "switching device": 34, "substation": 34}
    return {name: layouts[name] for name in order if revision >= first.get(name, 0)}


def switched_shunt(revision: int) -> Layout:
    start = {29: "I _ _ _ _ _", 30: "I _ _ _ _ _ _", 31: "I _ _ _ _ _ _", 35: "I ID=1 _ ADJM=0 STAT=1 _ _ _ _ _ _"}
    blocks = " ".join(f"S{k}=1 " * (revision >= 35) + f"N{k}=0 B{k}=0" for k in range(1, 9))
    return [f"{start.get(revision, 'I _ ADJM=0 STAT=1 _ _ _ _ _')} BINIT=0 {blocks}"]
