# Model-written prompts, without regard to any data set's images or domain.
# A class's pool is its own name and these 15. `a | b` gives two names one pool.
person: [a human, a man, a woman, a child, a human figure, an adult, a person standing, a person sitting,
  a person walking, a boy, a girl, an elderly person, a person seen from behind, a person in profile,
  a full-length person]
pedestrian: [a person on foot, a person walking, a passer-by, a person crossing, a walker, a man walking,
  a woman walking, a child walking, a person standing, a jogger, a person waiting, a person with a bag,
  a distant person, a person seen from behind, a human figure]
rider: [a cyclist, a motorcyclist, a biker, a person on a bicycle, a person on a motorbike, a scooter rider,
  a person riding, a rider in a helmet, a person pedalling, a moped rider, a bike courier,
  a rider seen from behind, a rider in profile, a distant cyclist, a person on two wheels]
aeroplane | airplane: [an aircraft, a plane, an airliner, a jet, a jumbo jet, a light plane, a biplane,
  a fighter jet, a plane with propellers, a flying plane, a parked plane, a taxiing airliner,
  a plane climbing, a plane seen from below, a winged aircraft]
bicycle: [a bike, a pushbike, a cycle, a pedal bike, a racing bicycle, an off-road bicycle,
  a child's bicycle, an old bicycle, a town bike, a leaning bicycle, a bicycle being ridden, a locked bike,
  a bicycle from the side, a bicycle from the front, a bike with spoked wheels]
bird: [a feathered animal, a little bird, a large bird, a bird on the wing, a bird on a perch,
  a bird swimming, a bird standing, a sparrow, a gull, a duck, a pigeon, a parrot, a bird of prey, a hen,
  a long-legged bird]
boat: [a ship, a vessel, a sailing boat, a motorboat, a rowing boat, a fishing boat, a yacht, a ferry,
  a canoe, a barge, a small boat, a moored boat, a boat afloat, a cruise ship, a watercraft]
bottle: [a glass bottle, a plastic bottle, a wine bottle, a beer bottle, a water bottle, a soda bottle,
  a bottle with a label, a bottle with a cap, an empty bottle, a full bottle, a small bottle, a tall bottle,
  an upright bottle, a bottle in a hand, a drink bottle]
bus: [a coach, a city bus, a double-decker bus, a school bus, a minibus, a tour bus, a shuttle bus,
  a public bus, a long bus, a parked bus, a moving bus, a bus from the front, a bus from the side,
  a bus from behind, a passenger bus]
car: [an automobile, a motor car, a sedan, a hatchback, an SUV, a sports car, a taxi, a station wagon,
  an old car, a parked car, a moving car, a car from the front, a car from behind, a car from the side,
  a distant car]
cat: [a house cat, a kitten, a feline, a tabby cat, a black cat, a ginger cat, a white cat, a fluffy cat,
  a pet cat, a sleeping cat, a sitting cat, a cat lying down, a cat walking, a cat staring, a curled-up cat]
chair: [a seat, a wooden chair, an armchair, an office chair, a dining chair, a folding chair,
  a plastic chair, a metal chair, a padded chair, a garden chair, an empty chair, an occupied chair,
  a high-backed chair, a chair from behind, a chair with four legs]
cow: [cattle, a dairy cow, a bull, a calf, an ox, a heifer, a bovine, a brown cow, a black and white cow,
  a horned cow, a grazing cow, a cow standing, a cow lying down, a cow from the side, a farm cow]
dining table | table: [a dinner table, a kitchen table, a wooden table, a round table, a long table,
  a tabletop, a laid table, a table with food, a table with a cloth, a restaurant table, a cafe table,
  a bare table, a table with plates, a table with chairs, a small table]
dog: [a puppy, a canine, a pet dog, a hound, a terrier, a retriever, a sheepdog, a small dog, a big dog,
  a shaggy dog, a sitting dog, a running dog, a dog lying down, a dog standing, a dog on a lead]
horse: [a pony, a stallion, a mare, a foal, a racehorse, a draught horse, a brown horse, a white horse,
  a black horse, a saddled horse, a galloping horse, a grazing horse, a horse standing,
  a horse being ridden, a horse from the side]
motorbike | motorcycle: [a motor bike, a motor scooter, a moped, a dirt bike, a racing motorcycle,
  a cruiser motorcycle, a touring motorcycle, a vintage motorcycle, a parked motorcycle,
  a moving motorcycle, a motorcycle being ridden, a motorcycle from the side, a motorcycle from the front,
  a motorcycle from behind, a motorised two-wheeler]
potted plant: [a houseplant, a plant in a pot, an indoor plant, a flowerpot with a plant, potted flowers,
  a potted tree, a potted palm, a potted fern, a potted cactus, a hanging plant, a plant in a planter,
  a leafy pot plant, a small pot plant, a flowering pot plant, a potted shrub]
sheep: [a lamb, a ewe, a ram, a woolly sheep, a white sheep, a black-faced sheep, a horned sheep,
  a shorn sheep, a grazing sheep, a sheep standing, a sheep lying down, a sheep from the side,
  a distant sheep, a farm sheep, a fleecy animal]
sofa | couch: [a settee, a loveseat, a leather sofa, a fabric couch, a corner sofa, a sofa with cushions,
  a long couch, a two-seat sofa, a three-seat sofa, an empty sofa, an occupied couch, an upholstered couch,
  a living room sofa, an old couch, a sofa from the side]
train: [a locomotive, a railway train, a passenger train, a freight train, a steam train, an electric train,
  a diesel train, a high-speed train, a commuter train, a tram, a railway carriage, a train on rails,
  an approaching train, a stopped train, a train from the side]
tv monitor | tv: [a television, a TV set, a computer monitor, a television screen, a flat-screen TV,
  a tube television, a desktop monitor, a display screen, an LCD monitor, a wall-mounted TV,
  a TV that is on, a TV that is off, a widescreen television, a small TV, a video monitor]
fish: [a swimming fish, a small fish, a large fish, a tropical fish, a reef fish, a silver fish,
  a striped fish, a colourful fish, a yellow fish, a fish from the side, a fish from the front, a bony fish,
  a fish with fins, a distant fish, a single fish]
jellyfish: [a sea jelly, a jelly, a medusa jellyfish, a moon jelly, a sea nettle, a translucent jellyfish,
  a glowing jellyfish, a drifting jellyfish, a jellyfish with tentacles, a bell-shaped jellyfish,
  a small jellyfish, a large jellyfish, a white jellyfish, an orange jellyfish, a swimming jellyfish]
penguin: [a standing penguin, a swimming penguin, a diving penguin, a waddling penguin, a resting penguin,
  a black and white penguin, a king penguin, a gentoo penguin, a rockhopper penguin, an African penguin,
  a young penguin, a penguin from behind, a penguin in profile, a distant penguin, a flightless seabird]
puffin: [an Atlantic puffin, a tufted puffin, a horned puffin, a puffin bird, a sea parrot, an auk,
  a swimming puffin, a floating puffin, a diving puffin, a standing puffin, a perched puffin,
  a puffin with an orange beak, a black seabird with a bright bill, a puffin in profile, a distant puffin]
shark: [a swimming shark, a reef shark, a sand tiger shark, a hammerhead shark, a great white shark,
  a leopard shark, a nurse shark, a grey shark, a small shark, a large shark, a shark from the side,
  a shark from below, a shark with a dorsal fin, an approaching shark, a distant shark]
starfish: [a sea star, a five-armed starfish, a star-shaped sea animal, an orange starfish, a red starfish,
  a purple starfish, a spiny starfish, a bat star, a sunflower sea star, a small starfish, a large starfish,
  a clinging starfish, a resting starfish, a starfish from above, a starfish with long arms]
stingray: [a ray, a ray fish, a manta ray, an eagle ray, a cownose ray, a skate fish, a swimming stingray,
  a gliding ray, a resting stingray, a flat ray with a long tail, a spotted ray, a grey stingray,
  a stingray from below, a stingray from above, a distant ray]
truck: [a lorry, a pickup truck, a delivery truck, a semi truck, a box truck, a dump truck, a fire truck,
  a tow truck, a tanker truck, a heavy goods vehicle, a parked truck, a moving truck, a truck from behind,
  a truck from the front, a truck from the side]
traffic light: [a traffic signal, a stoplight, a red traffic light, a green traffic light,
  an amber traffic light, a signal light, a pedestrian signal, a hanging traffic light,
  a traffic light on a pole, a lit traffic signal, an unlit traffic signal, a distant traffic light,
  a three-lamp signal, a turn arrow signal, a traffic light from the side]
traffic sign: [a road sign, a street sign, a speed limit sign, a warning sign, a direction sign,
  a yield sign, a no-entry sign, a parking sign, a one-way sign, a highway sign, an overhead road sign,
  a road sign on a pole, a round road sign, a triangular road sign, a distant road sign]
fire hydrant: [a hydrant, a fireplug, a water hydrant, a red hydrant, a yellow hydrant, a white hydrant,
  a painted hydrant, a rusty hydrant, an iron hydrant, a street hydrant, an old fire hydrant,
  a hydrant with caps, a hydrant with chains, an open hydrant, a distant hydrant]
stop sign: [a red stop sign, an octagonal sign, a sign that says stop, a stop road sign, a red octagon sign,
  a stop sign on a pole, a faded stop sign, a tilted stop sign, a distant stop sign, a large stop sign,
  a small stop sign, an all-way stop sign, a stop sign with stickers, a reflective stop sign,
  a stop sign from the side]
parking meter: [a coin parking meter, a parking pay station, a parking ticket machine, a kerbside meter,
  a meter on a post, a double parking meter, a digital parking meter, an old parking meter,
  a grey parking meter, a metal parking meter, a parking meter with a dial, a solar parking meter,
  a street parking meter, a distant parking meter, a parking meter from the side]
bench: [a park bench, a wooden bench, a metal bench, a stone bench, a garden bench, a public bench,
  a picnic bench, a long seat, a slatted bench, a backless bench, an empty bench, an occupied bench,
  a painted bench, a bench from behind, a bench from the side]
elephant: [an African elephant, an Asian elephant, a baby elephant, an adult elephant, a grey elephant,
  a tusked elephant, a pachyderm, a walking elephant, a standing elephant, a bathing elephant,
  an elephant raising its trunk, an elephant from the side, an elephant from the front,
  an elephant from behind, a distant elephant]
bear: [a brown bear, a black bear, a polar bear, a grizzly, a bear cub, a wild bear, a large bear,
  a furry bear, a walking bear, a sitting bear, a standing bear, a sleeping bear, a swimming bear,
  a bear from the side, a bear looking up]
zebra: [a plains zebra, a striped zebra, a zebra foal, an adult zebra, a wild zebra, a grazing zebra,
  a running zebra, a standing zebra, a walking zebra, a zebra lying down, a zebra drinking,
  a zebra from the side, a zebra from behind, a zebra from the front, a distant zebra]
giraffe: [a tall giraffe, a young giraffe, an adult giraffe, a long-necked giraffe, a spotted giraffe,
  a wild giraffe, a standing giraffe, a walking giraffe, a feeding giraffe, a giraffe bending down,
  a giraffe sitting, a giraffe from the side, a giraffe from the front, a giraffe's head and neck,
  a distant giraffe]
backpack: [a rucksack, a knapsack, a school bag, a daypack, a hiking pack, a book bag,
  a bag with two straps, a worn backpack, a backpack on a back, a backpack set down, a black backpack,
  a small backpack, a large backpack, a zipped backpack, a travel backpack]
umbrella: [an open umbrella, a closed umbrella, a parasol, a rain umbrella, a beach umbrella,
  a patio umbrella, a sunshade, a black umbrella, a colourful umbrella, a striped umbrella, a held umbrella,
  a folding umbrella, a large umbrella, a small umbrella, an umbrella canopy]
handbag: [a purse, a shoulder bag, a tote bag, a clutch bag, a leather handbag, a crossbody bag, a satchel,
  a lady's bag, a bag with handles, a carried handbag, a handbag set down, a black handbag, a small purse,
  a large handbag, a bag on an arm]
tie: [a necktie, a bow tie, a silk tie, a striped tie, a patterned tie, a plain tie, a black tie, a red tie,
  a blue tie, a knotted tie, a loose tie, a narrow tie, a tie on a shirt, a tie worn with a suit, a cravat]
suitcase: [luggage, a travel case, a rolling suitcase, a carry-on bag, a hard-shell suitcase,
  a leather suitcase, an old suitcase, a travel trunk, an open suitcase, a closed suitcase,
  a packed suitcase, an upright suitcase, a large suitcase, a suitcase with a handle, a piece of baggage]
frisbee: [a flying disc, a throwing disc, a plastic disc, a white frisbee, a red frisbee, a yellow frisbee,
  a frisbee in the air, a frisbee in a hand, a caught frisbee, a thrown frisbee, a spinning disc,
  a disc golf disc, a toy disc, a frisbee edge on, a distant frisbee]
skis: [a pair of skis, a ski, snow skis, downhill skis, cross-country skis, racing skis, long skis,
  short skis, crossed skis, parallel skis, skis with bindings, skis being worn, carried skis, upright skis,
  skis in the air]
snowboard: [a snow board, a freestyle snowboard, a snowboard with bindings, a snowboard being ridden,
  a snowboard in the air, a carried snowboard, an upright snowboard, a snowboard lying flat,
  a colourful snowboard, a black snowboard, a long snowboard, a snowboard with graphics,
  a snowboard's underside, a snowboard edge on, a distant snowboard]
sports ball: [a ball, a soccer ball, a tennis ball, a baseball, a basketball, a volleyball, a football,
  a rugby ball, a golf ball, a game ball, a ball in the air, a ball in a hand, a rolling ball, a small ball,
  a round ball]
kite: [a flying kite, a kite on a string, a diamond kite, a stunt kite, a box kite, a delta kite,
  a power kite, a parafoil kite, a kite with a tail, a colourful kite, a large kite, a small kite,
  a distant kite, a held kite, a dragon kite]
baseball bat: [a bat for baseball, a wooden bat, an aluminium bat, a softball bat, a swung bat,
  a raised bat, a bat in a batter's hands, a dropped bat, a black baseball bat, a child's baseball bat,
  a long baseball bat, a bat with a taped grip, a bat on a shoulder, a leaning baseball bat,
  a distant baseball bat]
baseball glove: [a baseball mitt, a catcher's mitt, a fielder's glove, a pitcher's glove, a softball glove,
  a leather mitt, a brown baseball glove, a black baseball glove, an open mitt, a closed mitt,
  a mitt on a hand, a mitt holding a ball, a raised mitt, a child's baseball glove, a webbed glove]
skateboard: [a skate deck, a longboard skateboard, a board with wheels, a wooden skateboard,
  a skateboard being ridden, a skateboard in the air, a flipping skateboard, a carried skateboard,
  a rolling skateboard, an upright skateboard, a skateboard's underside, a skateboard with graphics,
  a black skateboard, a small skateboard, a skateboard from the side]
surfboard: [a surfing board, a shortboard, a long surfboard, a foam surfboard, a bodyboard,
  a white surfboard, a colourful surfboard, a surfboard with fins, a surfboard being ridden,
  a carried surfboard, a floating surfboard, an upright surfboard, a surfboard lying flat,
  a pointed surfboard, a distant surfboard]
tennis racket: [a racket, a tennis racquet, a strung racket, a racket in a hand, a swung racket,
  a raised racket, a lowered racket, a wooden racket, a graphite racket, a child's racket, a black racket,
  a racket with a grip, a racket hitting a ball, a racket edge on, a distant racket]
wine glass: [a stemmed glass, a goblet, a glass of wine, a glass of red wine, a glass of white wine,
  a champagne flute, stemware, an empty wine glass, a full wine glass, a crystal wine glass,
  a clear wine glass, a tall wine glass, a raised wine glass, a hanging wine glass, a small wine glass]
cup: [a mug, a coffee cup, a teacup, a paper cup, a plastic cup, a drinking glass, a tumbler, a ceramic cup,
  a cup with a handle, a white cup, an empty cup, a full cup, a small cup, a cup in a hand,
  a cup with a drink]
fork: [a table fork, a dinner fork, a dessert fork, a salad fork, a serving fork, a metal fork,
  a silver fork, a plastic fork, a four-pronged fork, a fork on a plate, a fork in a hand, a fork with food,
  a fork lying flat, a small fork, an eating utensil with prongs]
knife: [a table knife, a kitchen knife, a chef's knife, a bread knife, a butter knife, a steak knife,
  a pocket knife, a plastic knife, a steel knife, a sharp knife, a knife blade, a knife in a hand,
  a knife on a plate, a knife with a black handle, a small knife]
spoon: [a teaspoon, a tablespoon, a soup spoon, a dessert spoon, a serving spoon, a ladle, a metal spoon,
  a silver spoon, a wooden spoon, a plastic spoon, a spoon in a bowl, a spoon in a hand, a spoon lying flat,
  a small spoon, a long spoon]
bowl: [a soup bowl, a salad bowl, a cereal bowl, a mixing bowl, a fruit bowl, a serving bowl,
  a ceramic bowl, a glass bowl, a metal bowl, a white bowl, an empty bowl, a bowl of food, a small bowl,
  a deep dish, a bowl from above]
banana: [a yellow banana, a ripe banana, a green banana, a spotted banana, a peeled banana, a sliced banana,
  a bunch of bananas, a single banana, a curved banana, a plantain, a small banana, a hanging banana,
  a banana in a hand, half a banana, a fresh banana]
apple: [a red apple, a green apple, a yellow apple, a ripe apple, a fresh apple, a shiny apple,
  a whole apple, a sliced apple, half an apple, a bitten apple, an apple with a stalk, a small apple,
  a pile of apples, an apple in a hand, an apple fruit]
sandwich: [a sub sandwich, a burger, a toasted sandwich, a club sandwich, a filled baguette, a filled roll,
  a panini, a ham sandwich, a cheese sandwich, half a sandwich, a cut sandwich, a bitten sandwich,
  a wrapped sandwich, a sandwich on a plate, bread with a filling]
orange: [an orange fruit, a citrus fruit, a tangerine, a mandarin, a clementine, a navel orange,
  a ripe orange, a whole orange, a peeled orange, an orange slice, half an orange, an orange wedge,
  a pile of oranges, a small orange, a fresh orange]
broccoli: [a broccoli floret, a head of broccoli, a broccoli stalk, green broccoli, raw broccoli,
  steamed broccoli, roasted broccoli, stir-fried broccoli, chopped broccoli, fresh broccoli,
  a piece of broccoli, a pile of broccoli, broccoli on a plate, a broccoli crown, sprouting broccoli]
carrot: [an orange carrot, a raw carrot, a cooked carrot, a baby carrot, a whole carrot, a peeled carrot,
  a carrot slice, a carrot stick, chopped carrot, grated carrot, a bunch of carrots, a carrot with leaves,
  a long carrot, a fresh carrot, a piece of carrot]
hot dog: [a frankfurter, a sausage in a bun, a wiener, a hot dog with mustard, a hot dog with ketchup,
  a chili dog, a hot dog with onions, a grilled hot dog, a plain hot dog, a long hot dog, a bitten hot dog,
  a wrapped hot dog, a hot dog in a hand, a hot dog on a plate, a hot dog with toppings]
pizza: [a whole pizza, a pizza slice, a cheese pizza, a pepperoni pizza, a margherita, a vegetable pizza,
  a thin-crust pizza, a deep-dish pizza, a round pizza, a square pizza, a baked pizza, a small pizza,
  a pizza in a box, a half-eaten pizza, a pizza with toppings]
donut: [a doughnut, a ring doughnut, a glazed donut, a chocolate donut, a sugared donut, an iced donut,
  a donut with sprinkles, a jam doughnut, a plain donut, a mini donut, a bitten donut, a donut in a box,
  a donut in a hand, a fried pastry ring, a pink donut]
cake: [a birthday cake, a wedding cake, a chocolate cake, a sponge cake, a layer cake, a cheesecake,
  a cupcake, a slice of cake, an iced cake, a decorated cake, a round cake, a sheet cake,
  a cake with candles, a cut cake, a cake on a plate]
bed: [a double bed, a single bed, a bunk bed, a hotel bed, a hospital bed, a four-poster bed, a made bed,
  an unmade bed, a mattress, a bed with pillows, a bed with a blanket, a bed with a headboard, an empty bed,
  an occupied bed, a large bed]
toilet: [a lavatory, a toilet bowl, a commode, a flush toilet, a porcelain toilet, a white toilet,
  a toilet with a tank, a toilet with its lid up, a toilet with its lid down, a wall-hung toilet,
  a public toilet bowl, an old toilet, a toilet seat, a toilet from above, a toilet from the side]
laptop: [a laptop computer, a notebook computer, a portable computer, a netbook, an open laptop,
  a closed laptop, a silver laptop, a black laptop, a white laptop, a thin laptop, a laptop that is on,
  a laptop in use, a laptop on a lap, a laptop from behind, a laptop from the side]
mouse: [a computer mouse, a wireless mouse, a wired mouse, an optical mouse, a gaming mouse, a PC mouse,
  a black computer mouse, a white computer mouse, a grey computer mouse, a mouse with a scroll wheel,
  a mouse on a pad, a mouse beside a keyboard, a mouse under a hand, a small computer mouse,
  a pointing device]
remote: [a remote control, a TV remote, a game controller, a Wii remote, a handheld controller,
  a universal remote, a remote with buttons, a black remote, a white remote, a grey remote, a slim remote,
  a small remote, a remote in a hand, a remote lying flat, a clicker]
keyboard: [a computer keyboard, a PC keyboard, a laptop keyboard, a wireless keyboard,
  a mechanical keyboard, an ergonomic keyboard, a QWERTY keyboard, a black keyboard, a white keyboard,
  a slim keyboard, a backlit keyboard, a keyboard with a number pad, a keyboard in use,
  a keyboard from above, a small keyboard]
cell phone: [a mobile phone, a smartphone, a phone, a flip phone, a touchscreen phone,
  a phone with a keypad, a handset, a black phone, a white phone, an old mobile phone, a phone in a hand,
  a phone at an ear, a phone lying flat, a phone with a lit screen, a small phone]
microwave: [a microwave oven, a countertop microwave, a built-in microwave, a white microwave,
  a black microwave, a steel microwave, an open microwave, a closed microwave, a small microwave,
  an old microwave, a microwave with a keypad, a microwave with a glass door, a microwave above a stove,
  a microwave on a shelf, a kitchen microwave]
oven: [a stove, a cooker, a kitchen range, a gas oven, an electric oven, a wall oven, a double oven,
  a steel oven, a white oven, a black oven, an open oven, an oven door, an oven with a hob, an old stove,
  a baking oven]
toaster: [a bread toaster, a pop-up toaster, an electric toaster, a two-slot toaster, a four-slot toaster,
  a chrome toaster, a white toaster, a black toaster, a red toaster, a small toaster, an old toaster,
  a toaster with toast, a toaster with a lever, a countertop toaster, a kitchen toaster]
sink: [a washbasin, a basin, a kitchen sink, a bathroom sink, a steel sink, a porcelain sink, a white sink,
  a double sink, a pedestal sink, a round sink, a small sink, a sink with a tap, an empty sink,
  a sink with dishes, a sink in a counter]
refrigerator: [a fridge, a fridge-freezer, a mini fridge, a white fridge, a black fridge,
  a steel refrigerator, a two-door refrigerator, a tall fridge, an open fridge, a closed fridge,
  an old refrigerator, a fridge with magnets, a glass-door fridge, a kitchen fridge, a fridge from the side]
book: [a paperback, a hardback, a textbook, a novel, an open book, a closed book, a book spine,
  a book cover, a book on a shelf, a stack of books, a row of books, a thick book, a thin book, an old book,
  a book being read]
clock: [a wall clock, an alarm clock, a tower clock, a street clock, a grandfather clock, a mantel clock,
  a digital clock, an analogue clock, a round clock, a clock face, a clock with hands,
  a clock with Roman numerals, an antique clock, a small clock, a timepiece]
vase: [a flower vase, a glass vase, a ceramic vase, a porcelain vase, a clay vase, an urn, a tall vase,
  a small vase, a round vase, a painted vase, an antique vase, an empty vase, a vase with flowers,
  a narrow-necked vase, a decorative vase]
scissors: [a pair of scissors, shears, kitchen scissors, craft scissors, sewing scissors, hair scissors,
  metal scissors, open scissors, closed scissors, small scissors, large scissors,
  scissors with plastic handles, scissors in a hand, scissors lying flat, old scissors]
teddy bear: [a teddy, a stuffed bear, a plush bear, a toy bear, a cuddly toy, a stuffed animal,
  a brown teddy bear, a white teddy bear, a small teddy bear, a giant teddy bear, a worn teddy bear,
  a sitting teddy bear, a teddy bear with a bow, a dressed teddy bear, a hugged teddy bear]
hair drier: [a hair dryer, a blow dryer, a hairdryer, a handheld hair dryer, an electric hair dryer,
  a travel hair dryer, a salon hair dryer, a wall-mounted hair dryer, a black hair dryer,
  a white hair dryer, a pink hair dryer, a hair dryer with a cord, a hair dryer with a nozzle,
  a hair dryer in a hand, a small hair dryer]
toothbrush: [a tooth brush, an electric toothbrush, a manual toothbrush, a plastic toothbrush,
  a child's toothbrush, a blue toothbrush, a white toothbrush, a toothbrush with paste,
  a toothbrush in a holder, a toothbrush in a hand, a toothbrush in a mouth, an upright toothbrush,
  a toothbrush lying flat, a toothbrush with bristles, a dental brush]
rocket: [a space rocket, a launch vehicle, a booster rocket, a white rocket, a tall rocket,
  an upright rocket, a rocket on its pad, a rocket lifting off, a rocket in flight,
  a rocket with a nose cone, a two-stage rocket, a model rocket, a distant rocket, a space launcher,
  a rocket at night]
flag: [a national flag, a banner, a flag on a pole, a hanging flag, a waving flag, a draped flag,
  a striped flag, a flag with stars, a cloth flag, a large flag, a small flag, a colourful flag, an ensign,
  a pennant, a furled flag]
flower: [a blossom, a bloom, an open flower, a garden flower, a wildflower, a dahlia, a rose, a daisy,
  a red flower, an orange flower, a yellow flower, a white flower, a flower with many petals, a flower head,
  a single flower]
coin: [a metal coin, a round coin, a silver coin, a gold coin, a copper coin, an old coin, an ancient coin,
  a worn coin, a shiny coin, a small coin, a large coin, a coin with a head, a coin lying flat,
  a piece of money, a penny]
helmet: [a crash helmet, a space helmet, a bicycle helmet, a motorcycle helmet, a hard hat, a safety helmet,
  a helmet with a visor, a round helmet, a white helmet, a black helmet, a shiny helmet, a worn helmet,
  a carried helmet, a helmet set down, protective headgear]
camera: [a photo camera, a video camera, a film camera, a digital camera, a reflex camera, a compact camera,
  a camcorder, a movie camera, a black camera, an old camera, a camera with a lens, a mounted camera,
  a camera in a hand, a camera from the side, a small camera]
tripod: [a camera tripod, a three-legged stand, a camera stand, a video tripod, a metal tripod,
  a wooden tripod, a black tripod, a tall tripod, a small tripod, a folded tripod, an open tripod,
  a tripod with a handle, a telescope tripod, a standing tripod, a tripod with long legs]
