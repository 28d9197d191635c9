[
    variant("shortlist", "parts.h draw.h", ""),
]
