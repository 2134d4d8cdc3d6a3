"""Writes a random genome, reads from it, and small files in the other sequence formats."""

import random
from pathlib import Path

random.seed(1)
genome = "".join(random.choices("ACGT", k=20_000))
starts = random.sample(range(19_000), 200)
files = {
    "ref.fa": f">chr1\n{genome}\n",
    "query.fa": f">q1\n{genome[500:900]}\n",
    "reads.fq": "".join(f"@r{n}\n{genome[n : n + 80]}\n+\n{'I' * 80}\n" for n in starts),
    "reads.sam": "@SQ\tSN:chr1\tLN:20000\n"
    + "".join(
        f"r{n}\t0\tchr1\t{n + 1}\t60\t80M\t*\t0\t0\t{genome[n : n + 80]}\t{'I' * 80}\n"
        for n in starts
    ),
    "calls.vcf": "##fileformat=VCFv4.2\n##contig=<ID=chr1>\n"
    "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
    + "".join(f"chr1\t{n + 1}\t.\t{genome[n]}\tN\t50\t.\t.\n" for n in sorted(starts)),
    "genes.fa": "".join(
        f">s{n}\n{''.join(random.choices([base, 'A'], [9, 1])[0] for base in genome[:300])}\n"
        for n in range(6)
    ),
}
for name, text in files.items():
    Path(name).write_text(text)
