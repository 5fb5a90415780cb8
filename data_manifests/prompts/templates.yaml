# Model-written templates for two of the prompt styles. A class's pool is its own name and these 15.
clip: ["a photo of a {}", "a snapshot of a {}", "a good photo of a {}", "a bad photo of a {}",
  "a photo of a small {}", "a photo of a large {}", "a photo of one {}", "a close view of a {}",
  "a distant view of a {}", "an overhead photo of a {}", "a low-resolution photo of a {}",
  "an out-of-focus photo of a {}", "an overexposed photo of a {}", "an underexposed photo of a {}",
  "a monochrome photo of a {}"]
# By the `domain` of a manifest.
specific:
  photograph: ["photographed {}", "real {}", "everyday {}", "{} outdoors", "{} indoors", "{} in daylight",
    "{} in a snapshot", "{} in the foreground", "{} in the background", "partly hidden {}", "blurred {}",
    "grainy {}", "washed-out {}", "low-contrast {}", "{} in bad weather"]
  artwork: ["painted {}", "{} in an oil painting", "drawn {}", "sketched {}", "{} in a fresco",
    "{} in a print", "impressionist {}", "cubist {}", "expressionist {}", "baroque {}", "stylised {}",
    "{} on canvas", "{} in brush strokes", "illustrated {}", "cartoon {}"]
  clipart: ["clipart {}", "{} as a cartoon", "{} as a vector drawing", "{} in flat colours",
    "{} with black outlines", "{} as an icon", "{} as a sticker", "{} as a pictogram",
    "{} as a line drawing", "simplified {}", "brightly coloured {}", "illustrated {}", "cute cartoon {}",
    "{} on plain white", "computer-drawn {}"]
  watercolor: ["watercolour {}", "painted {}", "{} in soft washes", "{} in ink and wash",
    "{} on textured paper", "{} in pale colours", "{} with bleeding edges", "{} in loose brush strokes",
    "{} in translucent paint", "{} with paint splashes", "sketched {}", "illustrated {}", "{} in gouache",
    "pastel {}", "stylised {}"]
  comic: ["comic-book {}", "{} in a comic panel", "inked {}", "manga {}", "cartoon {}",
    "{} in a comic strip", "{} in a graphic novel", "cel-shaded {}", "halftone {}",
    "{} with heavy outlines", "pencilled {}", "{} in black and white ink", "caricatured {}", "drawn {}",
    "{} on a comic cover"]
  driving: ["{} on the road", "{} in a street", "{} in traffic", "{} at a junction", "{} at the roadside",
    "{} ahead", "{} far down the road", "{} in a dashcam view", "{} through a windscreen", "{} in a city",
    "{} on a highway", "{} in a night street", "{} in the rain", "partly hidden {}", "small distant {}"]
  low light: ["{} in the dark", "{} at night", "dimly lit {}", "{} in shadow", "{} at dusk",
    "underexposed {}", "backlit {}", "silhouetted {}", "{} under a street lamp", "{} in a dark room",
    "{} by candlelight", "{} in a grainy night photo", "barely visible {}", "{} in weak light",
    "{} by moonlight"]
  aquarium: ["{} in an aquarium", "{} in a tank", "{} underwater", "{} behind glass", "{} in blue water",
    "{} in murky water", "{} in an exhibit", "{} among rocks", "{} near coral", "{} at the surface",
    "{} on the tank floor", "{} under tank lights", "captive {}", "{} far back in a tank",
    "{} close to the glass"]
